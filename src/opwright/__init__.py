"""Fast, accurate ONNX operators on the CPU, beside ONNX Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opwright import domains as _domains
from opwright.domains.ai_opwright.nearest_neighbors.arrays import knn
from opwright.domains.com_microsoft.bias_gelu.arrays import bias_gelu
from opwright.domains.com_microsoft.cdist.arrays import cdist
from opwright.domains.standard.gemm.arrays import gemm
from opwright.domains.standard.matmul.arrays import matmul
from opwright.machine import cpu_info, kernel_usage, library_path
from opwright.registry.store import load_on_first_use as _load_on_first_use

if TYPE_CHECKING:
    from opwright.graph.expand import expand
    from opwright.graph.fuse import fuse
    from opwright.graph.optimize import optimize
    from opwright.registry.register import register_backend, register_operator
    from opwright.registry.view import kernels
    from opwright.runtime.session import Session

__version__ = "0.1.0"

__all__ = [
    "Session",
    "bias_gelu",
    "cdist",
    "cpu_info",
    "expand",
    "fuse",
    "gemm",
    "kernel_usage",
    "kernels",
    "knn",
    "library_path",
    "matmul",
    "optimize",
    "register_backend",
    "register_operator",
]

# Importing onnx takes about a second, so whatever needs it loads on first use.
_LAZY = {
    "Session": "runtime.session",
    "expand": "graph.expand",
    "fuse": "graph.fuse",
    "kernels": "registry.view",
    "optimize": "graph.optimize",
    "register_backend": "registry.register",
    "register_operator": "registry.register",
}

_load_on_first_use(_domains.register_all)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("bench", "lab"):
            return import_module(f"opwright.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module 'opwright' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"opwright.{_LAZY[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__", "bench", "lab"]
