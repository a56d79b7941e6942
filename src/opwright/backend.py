"""opwright for onnx's own tools: an ``onnx.backend``, a test corpus, and reference operators."""

from opwright.graph.corpus import export_cases, reference_ops
from opwright.runtime.onnx_backend import Backend

__all__ = [
    "export_cases",
    "is_compatible",
    "prepare",
    "reference_ops",
    "run_model",
    "run_node",
    "supports_device",
]

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
