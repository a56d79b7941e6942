"""Standard ONNX operators that opwright has more to say about than onnx."""
