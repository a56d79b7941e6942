"""A product and its epilogue in float64, and how far a kernel may be from them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opwright.domains.ai_opwright.activation.reference import STEEPEST, activated, float32_error
from opwright.domains.standard.gelu.reference import with_rounding
from opwright.domains.standard.gemm import reference as gemm
from opwright.domains.standard.matmul import reference as matmul
from opwright.dtypes import Array, epsilon


def _matmul_plus(a: Array, b: Array, c: Array | None = None) -> Array:
    return matmul.reference(a, b) + (0 if c is None else c.astype(np.float64))


def _reference(
    product: Callable[..., Array],
    a: Array,
    b: Array,
    c: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    slope: float = 1.0,
    gated: int = 0,
    precision: str = "exact",
    **formula: Any,
) -> Array:
    result = activated(product(a, b, c, **formula), activation, slope)
    if residual is None:
        return result
    return result * residual.astype(np.float64) if gated else result + residual.astype(np.float64)


def _error_bound(
    product: Callable[..., Array],
    exact: Array,
    a: Array,
    b: Array,
    c: Array | None = None,
    residual: Array | None = None,
    *,
    activation: str = "",
    slope: float = 1.0,
    gated: int = 0,
    precision: str = "exact",
    **formula: Any,
) -> Array:
    sizes = {name: abs(value) for name, value in formula.items()}
    magnitudes = product(np.abs(a), np.abs(b), None if c is None else np.abs(c), **sizes)
    depth = a.shape[-2 if formula.get("transA") and a.ndim > 1 else -1]
    error = (depth + 2) * epsilon("float32") * magnitudes
    if precision == "bf16":
        error += ((1 + epsilon("bfloat16") / 2) ** 2 - 1) * magnitudes
    if activation not in ("", "relu"):
        error = STEEPEST * error + float32_error(product(a, b, c, **formula), activation, slope)
    if residual is not None:
        error = error * np.abs(residual.astype(np.float64)) if gated else error
        error = with_rounding(exact, error, "float32")
    return with_rounding(exact, error, a.dtype)


gemm_reference = partial(_reference, gemm.reference)
gemm_error_bound = partial(_error_bound, gemm.reference)
matmul_reference = partial(_reference, _matmul_plus)
matmul_error_bound = partial(_error_bound, _matmul_plus)
