"""The integer products in 64 bits, after quantising as the float32 formula does."""

from typing import Any

import numpy as np

from opwright.domains.ai_opwright.activation.reference import STEEPEST, activated, float32_error
from opwright.domains.standard.gelu.reference import with_rounding
from opwright.dtypes import Array, epsilon


def quantise(x: Array, ranges: str = "tensor") -> tuple[Array, Array, Array]:
    """The codes, the scale and the zero point."""
    axis = -1 if ranges == "row" else None
    below, above = -x.min(axis, keepdims=True, initial=0), x.max(axis, keepdims=True, initial=0)
    with np.errstate(all="ignore"):
        if ranges == "row":
            scale = np.maximum((below.astype("float64") + above) / 255, 2.0**-126).astype("float32")
            scale = np.where(np.isfinite(scale), scale, np.nan)
        else:
            scale = np.where(below + above == 0, 1, (below + above) / 255)
        zero = np.nan_to_num(np.rint(below / scale)).clip(0, 255)
        return np.nan_to_num(np.rint(x / scale) + zero).clip(0, 255), scale, zero


def sums(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    a, b = (x.astype("float64") - (0 if z is None else z) for x, z in ((a, a_zero), (b, b_zero)))
    return np.asarray(a @ b).astype("int64")  # float64 holds these exactly, and is much faster


def _scaled(inputs: tuple[Any, ...], ranges: str, gated: int) -> tuple[Array, Array, Array]:
    """The scaled sums, the bias, and the residual or the factor."""
    a, b, a_zero, b_zero, a_scale, b_scale, bias, last, *_ = [*inputs, None, None]
    if a.dtype == np.float32:
        a, a_scale, a_zero = quantise(a, ranges)
    return (
        sums(a, b, a_zero, b_zero) * (a_scale.astype("float64") * b_scale),
        np.asarray(0 if bias is None else bias, "float64"),
        np.asarray(bool(gated) if last is None else last, "float64"),
    )


def reference(
    *inputs: Any, activation: str = "", slope: float = 1.0, gated: int = 0, ranges: str = "tensor"
) -> Array:
    product, bias, last = _scaled(inputs, ranges, gated)
    result = activated(product + bias, activation, slope)
    return np.asarray(result * last if gated else result + last)


def error_bound(
    exact: Array,
    *inputs: Any,
    activation: str = "",
    slope: float = 1.0,
    gated: int = 0,
    ranges: str = "tensor",
) -> Array:
    product, bias, last = _scaled(inputs, ranges, gated)
    error = 2 * epsilon("float32") * (np.abs(product) + np.abs(bias))
    error = STEEPEST * error + float32_error(product + bias, activation, slope)
    return with_rounding(exact, error * np.abs(last) if gated else error, "float32")
