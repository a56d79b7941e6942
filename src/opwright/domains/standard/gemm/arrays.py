import numpy.typing as npt

from opwright.arguments import real_number
from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel, to_array
from opwright.registry.node_types import native_dtypes
from opwright.registry.tuning import Tuning

DTYPES = native_dtypes("Gemm")
_kernel = ArrayKernel("gemm", "Gemm")


def gemm(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    c: npt.ArrayLike | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """``alpha * a @ b + beta * c`` as in ONNX's Gemm, accumulated in float32 and rounded once."""
    if (rank := to_array("a", a).ndim) != 2:
        raise ValueError(
            f"gemm: a has rank {rank} but must be a matrix; use matmul for other ranks"
        )
    inputs = {"a": a, "b": b} if c is None else {"a": a, "b": b, "c": c}
    attributes: dict[str, int | float | str] = {
        "alpha": real_number("alpha", alpha),
        "beta": real_number("beta", beta),
        "transA": int(bool(trans_a)),
        "transB": int(bool(trans_b)),
    }
    result: Array = _kernel(inputs, attributes, out, threads, isa, tuning)
    return result
