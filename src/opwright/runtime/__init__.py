"""Runs models: directly on the kernels, or with ONNX Runtime as their host."""

from opwright import telemetry as _telemetry  # noqa: F401  (must come before ONNX Runtime)
