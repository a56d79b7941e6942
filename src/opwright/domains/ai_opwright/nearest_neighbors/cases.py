from collections.abc import Iterator

import numpy as np

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.domains.com_microsoft.cdist.reference import reference
from opwright.dtypes import Array
from opwright.registry.cases import Case, Kind, normal


def knn_case(
    queries: int, points: int, features: int, k: int, dtype: str, kind: Kind = "BENCHMARK"
) -> Case:
    return Case(
        f"{queries}x{points}x{features}-k{k}",
        kind,
        dtype,
        normal(dtype, (queries, features), (points, features)),
        {"k": k},
        multiply_adds=queries * points * features,
        rowwise=True,
        selected=_distances_to,
    )


def _distances_to(indices: Array, queries: Array, points: Array) -> Array:
    rows = zip(queries, points[indices], strict=True)
    distances = [reference(query[None], found, "euclidean") for query, found in rows]
    return np.reshape(distances, indices.shape)


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for shape in ((1, 200, 7, 3), (9, 40, 17, 40), (0, 5, 2, 1)):
            yield knn_case(*shape, dtype, "TEST")
        for shape in ((1, 100_000, 64, 10), (450, 1347, 64, 5), (256, 10_000, 16, 100)):
            yield knn_case(*shape, dtype)
