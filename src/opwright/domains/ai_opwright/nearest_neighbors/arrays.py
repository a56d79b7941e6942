import numpy.typing as npt

from opwright.arguments import whole_number
from opwright.domains.com_microsoft.cdist.arrays import metric_attributes
from opwright.dtypes import Array
from opwright.registry.array_kernel import ArrayKernel
from opwright.registry.tuning import Tuning

_kernel = ArrayKernel("knn", "NearestNeighbors", mixed="MixedNearestNeighbors")


def knn(
    queries: npt.ArrayLike,
    points: npt.ArrayLike,
    k: int,
    metric: str = "euclidean",
    p: float | None = None,
    *,
    threads: int | None = None,
    isa: str | None = None,
    tuning: Tuning | None = None,
) -> tuple[Array, Array]:
    """The distances to each query's ``k`` nearest points, nearest first, and their indices.

    Exact, and the matrix of all distances never exists. Ties go to the lower index, and NaN sorts
    last. The metrics are those of `cdist`, and inner_product, for which the largest come first.
    To search the same points again and again, use an `Index`.
    """
    attributes = {**metric_attributes(metric, p), "k": whole_number("k", k)}
    distances, indices = _kernel(
        {"queries": queries, "points": points}, attributes, None, threads, isa, tuning
    )
    return distances, indices
