from collections.abc import Iterator

from opwright.domains.com_microsoft.bias_gelu.arrays import DTYPES
from opwright.registry.cases import Case, normal


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for rows, width in ((0, 4), (1, 1), (3, 17)):
            yield Case(f"{rows}x{width}", "TEST", dtype, normal(dtype, (rows, width), (width,)))
        yield Case("128x3072", "BENCHMARK", dtype, normal(dtype, (128, 3072), (3072,)))
