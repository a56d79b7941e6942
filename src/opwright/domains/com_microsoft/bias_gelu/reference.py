"""The GELU of the rounded sum, in higher precision."""

import numpy as np

from opwright.domains.standard.gelu.reference import bound_at, gelu, widen
from opwright.dtypes import Array


def _rounded_sum(x: Array, bias: Array) -> Array:
    adding = np.float64 if x.dtype == np.float64 else np.float32
    with np.errstate(invalid="ignore", over="ignore"):
        return widen(x.astype(adding) + bias.astype(adding))


def reference(x: Array, bias: Array) -> Array:
    return gelu(_rounded_sum(x, bias))


def error_bound(exact: Array, x: Array, bias: Array) -> Array:
    return bound_at(exact, _rounded_sum(x, bias), x.dtype)
