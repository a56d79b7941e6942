from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opwright.domains.com_microsoft.bias_gelu.arrays import DTYPES
from opwright.dtypes import Array
from opwright.registry.cases import Case, normal, rows_around_threshold

_SHAPES = (
    *((0, 4), (1, 1)),
    *((3, width + step) for width in (4, 8, 16, 32) for step in (-1, 0, 1)),
    *((rows, width) for rows in (1, 16, 128) for width in (768, 1536, 3072, 4096)),
    *((65536, 24), (4096, 4096)),
)
_QUICK_ELEMENTS = 1 << 15


def bias_gelu_case(rows: int, width: int, dtype: str = "float32") -> Case:
    """Standard normal values and bias."""
    return Case(
        f"{rows}x{width}",
        "TEST" if rows * width <= _QUICK_ELEMENTS else "BENCHMARK",
        dtype,
        normal(dtype, (rows, width), (width,)),
        rowwise=True,
        gated=dtype == "float32",
    )


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        yield from (bias_gelu_case(*shape, dtype) for shape in _SHAPES)
        for name, rows in rows_around_threshold("bias_gelu", dtype, 256).items():
            yield replace(bias_gelu_case(rows, 256, dtype), name=name)
        yield replace(
            bias_gelu_case(5, 37, dtype), name="non-finite", make=partial(_non_finite, dtype)
        )


def _non_finite(dtype: str, rng: np.random.Generator) -> tuple[Array, ...]:
    x, bias = normal(dtype, (5, 37), (37,))(rng)
    x.flat[::3] = np.resize([np.nan, np.inf, -np.inf, 1e4, -1e4], x.flat[::3].shape)
    return x, bias
