"""Each activation in float64, and how far a kernel may be from it."""

import math

import numpy as np

from opwright.domains.standard.gelu import reference as gelu
from opwright.dtypes import Array, epsilon

TANH_LINEAR, TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
STEEPEST = 1.13  # of these functions: GELU, at the square root of 2


def _logit(z: Array, activation: str, slope: float) -> Array:
    """The gated activations are z * sigmoid(this)."""
    if activation == "silu":
        return z * float(np.float32(slope))
    return np.asarray(2 * TANH_LINEAR * (z + TANH_CUBIC * z**3))


def activated(z: Array, activation: str, slope: float = 1.0) -> Array:
    if activation in ("", "relu"):
        return np.maximum(z, 0) if activation else z
    if activation == "gelu":
        return gelu.gelu(z)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(z / (1 + np.exp(-_logit(z, activation, slope))))


def float32_error(z: Array, activation: str, slope: float = 1.0) -> Array:
    """For an argument that is exact."""
    exact = activated(z, activation, slope)
    if activation in ("", "relu"):
        return np.zeros_like(z)
    if activation == "gelu":
        return gelu.bound_at(exact, z, np.dtype("float32"))
    with np.errstate(over="ignore", invalid="ignore"):
        tail = np.maximum(-_logit(z, activation, slope), 0)
        relative = (4 + 3 * tail) * epsilon("float32") * np.abs(exact)
        return np.asarray(relative + np.abs(z) * 1e-37 * (tail > 86))


def _argument(x: Array, bias: Array | None) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        return gelu.widen(x if bias is None else x.astype("float32") + bias.astype("float32"))


def reference(x: Array, bias: Array | None = None, *, activation: str, slope: float = 1.0) -> Array:
    return activated(_argument(x, bias), activation, slope)


def error_bound(
    exact: Array, x: Array, bias: Array | None = None, *, activation: str, slope: float = 1.0
) -> Array:
    return gelu.with_rounding(exact, float32_error(_argument(x, bias), activation, slope), x.dtype)
