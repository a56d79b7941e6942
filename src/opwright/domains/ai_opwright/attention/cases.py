from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.registry.cases import Case, normal
from opwright.registry.node_types import native_dtypes

DTYPES = native_dtypes("Attention")
# Batch, heads, queries, keys and size.
_TESTS = ((2, 2, 3, 5, 4), (1, 3, 37, 70, 19), (2, 2, 1, 130, 64))
_BENCHMARKS = (
    (1, 12, 16, 16, 32),
    (8, 12, 128, 128, 32),
    (1, 12, 512, 512, 32),
    (1, 12, 512, 512, 64),
    (1, 6, 1500, 1500, 64),
    (1, 12, 1, 2048, 64),
)


def _inputs(dtype: str, sizes: tuple[int, ...], rng: np.random.Generator) -> tuple[Any, ...]:
    batch, heads, queries, keys, size = sizes
    shapes = [(batch, heads, length, size) for length in (queries, keys, keys)]
    *operands, mask = normal(dtype, *shapes, (batch, 1, 1, keys))(rng)
    return *operands, None, None, mask * (sizes in _TESTS)


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for sizes in (*_TESTS, *(_BENCHMARKS if dtype == "float32" else ())):
            yield Case(
                "x".join(map(str, sizes)),
                "TEST" if sizes in _TESTS else "BENCHMARK",
                dtype,
                partial(_inputs, dtype, sizes),
                {"by_size": 1},
                multiply_adds=2 * int(np.prod(sizes)),
                gated=dtype == "float32",
            )
