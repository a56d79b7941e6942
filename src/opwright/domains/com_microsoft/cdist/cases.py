from collections.abc import Iterator

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.registry.cases import Case, normal


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for metric in ("sqeuclidean", "euclidean"):
            for m, k, n in ((4, 3, 2), (0, 3, 2), (3, 0, 2), (1, 1, 1), (7, 33, 17)):
                yield Case(
                    f"{m}x{k}x{n}-{metric}",
                    "TEST",
                    dtype,
                    normal(dtype, (m, n), (k, n)),
                    {"metric": metric},
                )
            yield Case(
                f"256x128x64-{metric}",
                "BENCHMARK",
                dtype,
                normal(dtype, (256, 64), (128, 64)),
                {"metric": metric},
            )
