"""Rotary embeddings in float64, and how far a kernel may be from them."""

from typing import Any

import numpy as np

from opwright.domains.standard.gelu.reference import with_rounding
from opwright.dtypes import Array, epsilon
from opwright.rewrite.heads_layout import Layout


def _terms(x: Array, cos: Array, sin: Array, layout: dict[str, Any]) -> tuple[Array, Array]:
    heads = Layout.of(layout, "x").read(x.astype("float64"))
    first, second = np.split(heads, 2, axis=-1)
    turned = np.concatenate([-second, first], axis=-1)
    return heads * cos.astype("float64"), turned * sin.astype("float64")


def reference(x: Array, cos: Array, sin: Array, **layout: Any) -> Array:
    return np.asarray(np.add(*_terms(x, cos, sin, layout)))


def error_bound(exact: Array, x: Array, cos: Array, sin: Array, **layout: Any) -> Array:
    straight, turned = _terms(x, cos, sin, layout)
    return with_rounding(exact, epsilon("float32") * (np.abs(straight) + np.abs(turned)), x.dtype)
