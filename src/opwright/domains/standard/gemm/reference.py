"""Matrix products in float64, and how far a kernel may be from them."""

import numpy as np

from opwright.domains.standard.gelu.reference import ulp
from opwright.dtypes import Array, epsilon


def _rows(a: Array, transposed: int) -> Array:
    """From opset 29, A has any rank."""
    return a.swapaxes(-1, -2) if transposed and a.ndim > 1 else a


def reference(
    a: Array,
    b: Array,
    c: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    a, b = a.astype(wide), b.astype(wide)
    addend: Array | None = None if c is None or beta == 0 else c.astype(wide)
    # The attributes are float32 in a model.
    product: Array = float(np.float32(alpha)) * (_rows(a, transA) @ (b.T if transB else b))
    return product if addend is None else product + float(np.float32(beta)) * addend


def accumulation_bound(
    exact: Array, magnitudes: Array, depth: int, dtype: np.dtype[np.generic]
) -> Array:
    accumulated = (depth + 2) * epsilon("float32") * magnitudes
    bound: Array = accumulated + ulp(np.abs(exact) + accumulated, dtype) / 2
    return bound


def error_bound(
    exact: Array,
    a: Array,
    b: Array,
    c: Array | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    sizes = None if c is None else np.abs(c)
    magnitudes = reference(np.abs(a), np.abs(b), sizes, abs(alpha), abs(beta), transA, transB)
    return accumulation_bound(exact, magnitudes, _rows(a, transA).shape[-1], a.dtype)
