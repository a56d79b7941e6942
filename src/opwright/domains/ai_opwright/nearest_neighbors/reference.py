import numpy as np

from opwright.domains.com_microsoft.cdist import reference as cdist
from opwright.dtypes import Array, epsilon


def reference(
    a: Array, b: Array, k: int, metric: str = "euclidean", p: float = 2.0
) -> tuple[Array, Array]:
    if metric == "inner_product":
        wide = np.longdouble if a.dtype == np.float64 else np.float64
        values: Array = np.matmul(a, b.T, dtype=wide)
    else:
        values = cdist.reference(a, b, metric, p)
    ranked = -values if metric == "inner_product" else values
    indices = np.argsort(ranked, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(values, indices, axis=1), indices


def error_bound(
    exact: Array, a: Array, b: Array, k: int, metric: str = "euclidean", p: float = 2.0
) -> Array:
    """Of the distances."""
    if metric == "inner_product":  # any point may be among them, however its terms cancel
        sizes = np.abs(a, dtype=exact.dtype) @ np.abs(b, dtype=exact.dtype).T
        largest = sizes.max(axis=1, keepdims=True)
        return np.broadcast_to((a.shape[1] + 2) * epsilon(a.dtype) * largest, exact.shape)
    return cdist.error_bound(exact, a, b, metric, p)
