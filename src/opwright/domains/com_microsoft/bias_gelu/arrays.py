import numpy.typing as npt

from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel
from opwright.registry.node_types import native_dtypes
from opwright.registry.tuning import Tuning

DTYPES = native_dtypes("BiasGelu")
_kernel = ArrayKernel("bias_gelu", "BiasGelu")


def bias_gelu(
    x: npt.ArrayLike,
    bias: npt.ArrayLike,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """The exact (erf) GELU of ``x + bias``, for a bias as long as the last dimension of ``x``."""
    result: Array = _kernel({"x": x, "bias": bias}, {}, out, threads, isa, tuning)
    return result
