"""The exact GELU in higher precision, and how far a kernel may be from it."""

import math

import numpy as np

from opwright.dtypes import Array, epsilon

_erfc = np.vectorize(math.erfc, otypes=[np.float64])
_SERIES_TERMS, _FRACTION_TERMS = 60, 200
_SERIES_END = 1.5


def erfc(x: Array) -> Array:
    """In the argument's precision, which may be long double."""
    if x.dtype != np.longdouble:
        result: Array = _erfc(x)
        return result
    size = np.abs(x)
    near, far = np.minimum(size, _SERIES_END), np.clip(size, _SERIES_END, 200)
    root_pi = np.sqrt(4 * np.arctan(np.longdouble(1)))
    series = np.ones_like(x)
    for n in range(_SERIES_TERMS, 0, -1):
        series = 1 + series * 2 * near * near / (2 * n + 1)
    fraction = far
    for n in range(_FRACTION_TERMS, 0, -1):  # Laplace's continued fraction
        fraction = far + n / 2 / fraction
    tail = np.where(
        size < _SERIES_END,
        1 - 2 * near * np.exp(-near * near) * series / root_pi,
        np.exp(-far * far) / (fraction * root_pi),
    )
    return np.asarray(np.where(x < 0, 2 - tail, tail))


def gelu(z: Array) -> Array:
    """In the argument's precision. The complement keeps the negative tail accurate."""
    with np.errstate(invalid="ignore"):
        return np.where(z == -np.inf, 0, z / 2 * erfc(-z / np.sqrt(z.dtype.type(2))))


def widen(z: Array) -> Array:
    return z.astype(np.longdouble if z.dtype == np.float64 else np.float64)


def reference(x: Array, approximate: str = "none") -> Array:
    z = widen(x)
    if approximate == "tanh":
        scale = np.sqrt(1 / (2 * np.arctan(z.dtype.type(1))))
        result: Array = z / 2 * (1 + np.tanh(scale * (z + z.dtype.type("0.044715") * z**3)))
        return result
    return gelu(z)


def ulp(exact: Array, dtype: np.dtype[np.generic] | str) -> Array:
    """The spacing of a type's values around each of these, subnormals included."""
    smallest_normal = {"float16": 2.0**-14, "float64": 2.0**-1022}.get(
        np.dtype(dtype).name, 2.0**-126
    )
    _, exponent = np.frexp(np.maximum(np.abs(exact), smallest_normal))
    spacing: Array = np.ldexp(exact.dtype.type(epsilon(dtype)), exponent - 1)
    return spacing


def with_rounding(exact: Array, error: Array, dtype: np.dtype[np.generic] | str) -> Array:
    """The error once the result is rounded to its type."""
    return np.asarray(error + ulp(np.abs(exact) + error, dtype) / 2)


def bound_at(exact: Array, z: Array, dtype: np.dtype[np.generic]) -> Array:
    if dtype == np.float64:
        tail = np.where(z >= -30, 1e-12 * np.abs(exact), 1e-190)
        return np.where(z >= -1, 4 * ulp(exact, dtype), tail)
    tail = np.where(z >= -7, 5e-5 * np.abs(exact), 1e-11)
    single = np.where(z >= -1, 4 * ulp(exact, "float32"), tail)
    return single if dtype == np.float32 else single + ulp(exact, dtype) / 2


def error_bound(exact: Array, x: Array, approximate: str = "none") -> Array:
    return bound_at(exact, widen(x), x.dtype)
