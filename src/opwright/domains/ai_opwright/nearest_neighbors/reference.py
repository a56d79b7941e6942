import numpy as np

from opwright.domains.com_microsoft.cdist import reference as cdist
from opwright.dtypes import Array


def reference(
    a: Array, b: Array, k: int, metric: str = "euclidean", p: float = 2.0
) -> tuple[Array, Array]:
    distances = cdist.reference(a, b, metric, p)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def error_bound(
    exact: Array, a: Array, b: Array, k: int, metric: str = "euclidean", p: float = 2.0
) -> Array:
    """Of the distances."""
    return cdist.error_bound(exact, a, b, metric, p)
