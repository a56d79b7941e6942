"""Runs models: directly on the kernels, or with ONNX Runtime as their host."""
