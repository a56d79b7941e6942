from collections.abc import Iterator
from dataclasses import replace

from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.domains.standard.gemm.cases import gemm_case
from opwright.registry.cases import Case, normal

# A small transformer's three layers, a tiny layer and a classifier's head.
_WEIGHTS = ((384, 384), (384, 1536), (1536, 384), (64, 64), (768, 2))


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        yield Case("2x5x19x33", "TEST", dtype, normal(dtype, (2, 5, 19), (19, 33)), constants=(1,))
        yield Case("vector", "TEST", dtype, normal(dtype, (19,), (19, 33)), constants=(1,))
        for k, n in _WEIGHTS:
            for m in (1, 16, 1024):
                case = gemm_case(m, k, n, dtype, transposed=False)
                yield replace(case, name=f"matmul-{case.name}")
