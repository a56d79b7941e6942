from collections.abc import Iterator

from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.registry.cases import Case, normal


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        yield Case("2x5x19x33", "TEST", dtype, normal(dtype, (2, 5, 19), (19, 33)), constants=(1,))
        yield Case("vector", "TEST", dtype, normal(dtype, (19,), (19, 33)), constants=(1,))
