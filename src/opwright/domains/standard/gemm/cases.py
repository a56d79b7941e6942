"""Shapes are (M, K, N), for a product of [M, K] and [K, N]."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.dtypes import HALF_TYPES, Array
from opwright.registry.cases import Case, normal

_LAYER = (1024, 4096)
_ROWS = (*range(1, 17), 32, 64, 128, 504)
_FEW_ROWS = (1, 14, 128)


def gemm_case(m: int, k: int, n: int, dtype: str = "float32", transposed: bool = True) -> Case:
    """A linear layer with constant weights, scaled so that the outputs are of about unit size."""

    def make(rng: np.random.Generator) -> tuple[Array, ...]:
        weights = (
            rng.standard_normal((n, k) if transposed else (k, n), "float32") / max(k, 1) ** 0.5
        )
        return rng.standard_normal((m, k)).astype(dtype), weights.astype(dtype)

    return Case(
        f"{m}x{k}x{n}",
        "BENCHMARK",
        dtype,
        make,
        {"transB": 1} if transposed else {},
        constants=(1,),
        multiply_adds=m * k * n,
        rowwise=True,
    )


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
        yield from (gemm_case(m, *_LAYER, dtype) for m in _ROWS)
        for case in (gemm_case(m, *_LAYER, dtype) for m in _FEW_ROWS):
            yield replace(case, name=f"runtime-b-{case.name}", constants=())
            if dtype in HALF_TYPES:
                yield replace(case, name=f"promoted-{case.name}", disable=("simd",))
