import numpy.typing as npt

from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel
from opwright.registry.tuning import Tuning

_kernel = ArrayKernel("matmul", "MatMul")


def matmul(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """``a @ b`` as NumPy defines it, accumulated in float32 and rounded once."""
    result: Array = _kernel({"a": a, "b": b}, {}, out, threads, isa, tuning)
    return result
