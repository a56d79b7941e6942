"""Shapes are (M, K, N), for inputs of [M, N] and [K, N]."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.dtypes import Array, epsilon
from opwright.registry.cases import Case, normal, rows_around_threshold

_ONNXRUNTIME_TESTS = ((4, 3, 2), (2, 3, 3))
_SHAPES = (
    *((0, 3, 2), (3, 0, 2), (1, 1, 1), (5, 70, 12), (70, 5, 12), (4, 5, 4097)),
    *((7, 33, width + step) for width in (4, 8, 16, 32) for step in (-1, 0, 1)),
    *((1, 100_000, 64), (100_000, 1, 64)),
    *((256, 128, 64), (255, 127, 65), (1024, 1024, 3), (1024, 1024, 16)),
    *((256, 256, 64), (259, 263, 65), (1024, 1024, 64)),
    *((512, 512, 128), (511, 513, 129), (256, 4096, 384), (512, 1024, 768)),
)
_QUICK_TERMS = 1 << 21


def cdist_case(m: int, k: int, n: int, dtype: str = "float32", metric: str = "sqeuclidean") -> Case:
    """Standard normal points."""
    return Case(
        f"{m}x{k}x{n}-{metric}",
        "TEST" if m * k * n < _QUICK_TERMS else "BENCHMARK",
        dtype,
        normal(dtype, (m, n), (k, n)),
        {"metric": metric},
        multiply_adds=m * k * n,
        rowwise=True,
    )


def cancellation_bound(a: Array, b: Array, metric: str = "sqeuclidean") -> float:
    """How far off a distance may be when it is computed from norms and a dot product."""
    scale = max(float(np.abs(points).max(initial=0)) for points in (a, b))
    squared = 8 * epsilon(a.dtype) * a.shape[1] * scale**2
    return float(np.sqrt(squared)) if metric == "euclidean" else squared


def cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for metric in ("sqeuclidean", "euclidean"):
            case = partial(cdist_case, dtype=dtype, metric=metric)
            for shape in _ONNXRUNTIME_TESTS:
                yield replace(case(*shape), make=partial(_as_onnxruntime_tests, shape, dtype))
            yield from (case(*shape) for shape in _SHAPES)
            for name, rows in rows_around_threshold("cdist", dtype, 128 * 32).items():
                yield replace(case(rows, 128, 32), name=f"{name}-{metric}")
            for name, make in (("repeated", _repeated), ("near-identical", _near_identical)):
                yield replace(
                    case(48, 48, 24),
                    name=f"{name}-{metric}",
                    make=partial(make, (48, 24), dtype),
                    peer_bound=cancellation_bound,
                )


def _as_onnxruntime_tests(
    shape: tuple[int, int, int], dtype: str, rng: np.random.Generator
) -> tuple[Array, ...]:
    m, k, n = shape
    points = np.random.RandomState(123).randn(m + k, n).astype(dtype)
    return points[:m].copy(), points[m:].copy()


def _repeated(shape: tuple[int, int], dtype: str, rng: np.random.Generator) -> tuple[Array, ...]:
    distinct = rng.standard_normal((6, shape[1])).astype(dtype)
    return tuple(rng.choice(distinct, shape[0]) for _ in range(2))


def _near_identical(
    shape: tuple[int, int], dtype: str, rng: np.random.Generator
) -> tuple[Array, ...]:
    # So far out that a unit difference is lost in the rounding of a squared norm.
    centre = rng.uniform(2, 4, shape[1]) / np.sqrt(epsilon(dtype))
    return tuple(rng.normal(centre, 1, shape).astype(dtype) for _ in range(2))
