from collections.abc import Iterator

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.registry.cases import Case, normal


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for m, points, n, k in ((1, 200, 7, 3), (9, 40, 17, 40), (0, 5, 2, 1)):
            yield Case(
                f"{m}x{points}x{n}-k{k}",
                "TEST",
                dtype,
                normal(dtype, (m, n), (points, n)),
                {"k": k},
            )
