import numpy.typing as npt

from opwright.arguments import real_number, text
from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel
from opwright.registry.node_types import native_dtypes
from opwright.registry.tuning import Tuning

DTYPES = native_dtypes("CDist")
_kernel = ArrayKernel("cdist", "CDist", mixed="MixedCDist")


def metric_attributes(metric: str, p: float | None) -> dict[str, int | float | str]:
    if p is None:
        return {"metric": text("metric", metric)}
    if metric != "minkowski":
        raise ValueError(f"p belongs to the minkowski metric, not to {metric!r}")
    return {"metric": metric, "p": real_number("p", p)}


def cdist(
    a: npt.ArrayLike,
    b: npt.ArrayLike,
    metric: str = "sqeuclidean",
    p: float | None = None,
    *,
    out: Array | None = None,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> Array:
    """Distances between rows, squared by default: the operator's sqeuclidean, unlike SciPy's cdist.

    From each row of ``a`` [M, N] to each row of ``b`` [K, N], as [M, K], and accurate however far
    the points lie from the origin. The metrics are sqeuclidean, euclidean, cityblock (or
    manhattan), chebyshev, cosine, minkowski with ``p``, which defaults to 2, and nan_sqeuclidean,
    which skips NaN. float16 and bfloat16 rows are read as they are, and give float32.
    """
    result: Array = _kernel(
        {"a": a, "b": b}, metric_attributes(metric, p), out, threads, isa, tuning
    )
    return result
