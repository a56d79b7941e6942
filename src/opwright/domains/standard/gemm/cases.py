from collections.abc import Iterator

from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.registry.cases import Case, normal


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        yield Case("5x19x33", "TEST", dtype, normal(dtype, (5, 19), (19, 33)), constants=(1,))
        yield Case(
            "transposed-scaled",
            "TEST",
            dtype,
            normal(dtype, (19, 5), (33, 19), (5, 1)),
            {"transA": 1, "transB": 1, "alpha": 0.5, "beta": -2.0},
            constants=(1,),
        )
        yield Case(
            "14x1024x4096",
            "BENCHMARK",
            dtype,
            normal(dtype, (14, 1024), (4096, 1024)),
            {"transB": 1},
            constants=(1,),
        )
