"""The product of each window in float64, and how far a kernel may be from it."""

from typing import Any

import numpy as np

from opwright.domains.ai_opwright.fused_products.reference import (
    matmul_error_bound,
    matmul_reference,
)
from opwright.dtypes import Array


def _windows(a: Array, b: Array, stride: int) -> Array:
    window = len(b) // a.shape[2]
    starts = np.arange(0, a.shape[1] - window + 1, stride)
    return a[:, starts[:, None] + np.arange(window)].reshape(len(a), len(starts), len(b))


def reference(a: Array, b: Array, *addends: Array | None, stride: int = 1, **rest: Any) -> Array:
    return matmul_reference(_windows(a, b, stride), b, *addends, **rest)


def error_bound(
    exact: Array, a: Array, b: Array, *addends: Array | None, stride: int = 1, **rest: Any
) -> Array:
    return matmul_error_bound(exact, _windows(a, b, stride), b, *addends, **rest)
