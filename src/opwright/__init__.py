"""Fast, accurate ONNX operators on the CPU, beside ONNX Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opwright import domains as _domains
from opwright.domains.ai_opwright.attention.arrays import attention
from opwright.domains.ai_opwright.nearest_neighbors.arrays import knn
from opwright.domains.ai_opwright.nearest_neighbors.index import Index
from opwright.domains.ai_opwright.norms.arrays import layer_norm, rms_norm
from opwright.domains.com_microsoft.bias_gelu.arrays import bias_gelu
from opwright.domains.com_microsoft.cdist.arrays import cdist
from opwright.domains.standard.gemm.arrays import gemm
from opwright.domains.standard.matmul.arrays import matmul
from opwright.machine import cpu_info, kernel_usage, library_path
from opwright.registry.store import load_on_first_use as _load_on_first_use

if TYPE_CHECKING:
    from opwright.extending.compiled_kernel import compile_kernel
    from opwright.extending.register import register_backend, register_operator
    from opwright.graph.builder import GraphBuilder
    from opwright.graph.expand import expand
    from opwright.graph.fuse import fuse
    from opwright.graph.gradient import gradient
    from opwright.graph.memory import peak_memory
    from opwright.graph.optimize import optimize
    from opwright.graph.shape_report import infer_shapes, shape_table
    from opwright.measure.comparison import compare
    from opwright.measure.tracing import trace
    from opwright.measure.tradeoffs import tradeoffs
    from opwright.registry.inventory import operators
    from opwright.registry.lookup import schema
    from opwright.registry.selection import kernels
    from opwright.registry.tuning import tuning_parameters
    from opwright.runtime.drop_in import InferenceSession
    from opwright.runtime.patch import patch_onnxruntime
    from opwright.runtime.session import Session

__version__ = "0.1.0"

__all__ = [
    "GraphBuilder",
    "Index",
    "InferenceSession",
    "Session",
    "attention",
    "bias_gelu",
    "cdist",
    "compare",
    "compile_kernel",
    "cpu_info",
    "expand",
    "fuse",
    "gemm",
    "gradient",
    "infer_shapes",
    "kernel_usage",
    "kernels",
    "knn",
    "layer_norm",
    "library_path",
    "matmul",
    "operators",
    "optimize",
    "patch_onnxruntime",
    "peak_memory",
    "register_backend",
    "register_operator",
    "rms_norm",
    "schema",
    "shape_table",
    "trace",
    "tradeoffs",
    "tuning_parameters",
]

# Importing onnx takes about a second, so whatever needs it loads on first use.
_LAZY = {
    "GraphBuilder": "graph.builder",
    "InferenceSession": "runtime.drop_in",
    "patch_onnxruntime": "runtime.patch",
    "Session": "runtime.session",
    "compare": "measure.comparison",
    "compile_kernel": "extending.compiled_kernel",
    "trace": "measure.tracing",
    "tradeoffs": "measure.tradeoffs",
    "expand": "graph.expand",
    "fuse": "graph.fuse",
    "gradient": "graph.gradient",
    "infer_shapes": "graph.shape_report",
    "kernels": "registry.selection",
    "operators": "registry.inventory",
    "optimize": "graph.optimize",
    "peak_memory": "graph.memory",
    "register_backend": "extending.register",
    "register_operator": "extending.register",
    "schema": "registry.lookup",
    "shape_table": "graph.shape_report",
    "tuning_parameters": "registry.tuning",
}
_SUBMODULES = ("backend", "bench", "lab")

_load_on_first_use(_domains.register_all)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"opwright.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'opwright' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"opwright.{_LAZY[name]}"), name)
        return value


def load_ipython_extension(shell: Any) -> None:
    """``%load_ext opwright`` adds the cell magic ``%%kernel``."""
    import_module("opwright.extending.magic").register(shell)


def __dir__() -> list[str]:
    return [*__all__, "__version__", *_SUBMODULES]
