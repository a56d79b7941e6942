"""Rotary embeddings in float64, and how far a kernel may be from them."""

from typing import Any

import numpy as np

from opwright.domains.standard.gelu.reference import with_rounding
from opwright.dtypes import Array, epsilon
from opwright.rewrite.heads_layout import Layout


def _terms(x: Array, cos: Array, sin: Array, given: dict[str, Any]) -> tuple[Array, Array]:
    heads = Layout.of(given, "x").read(x.astype("float64"))
    span = given.get("span") or heads.shape[-1]
    places = np.arange(span)
    partners = places ^ 1 if given.get("neighbours") else np.roll(places, span // 2)
    turned = heads[..., partners] * np.where(partners > places, -1, 1) * sin.astype("float64")
    straight = heads[..., :span] * cos.astype("float64")
    rest = np.broadcast_to(heads[..., span:], (*straight.shape[:-1], heads.shape[-1] - span))
    nothing = np.zeros((*turned.shape[:-1], rest.shape[-1]))
    return np.concatenate([straight, rest], -1), np.concatenate([turned, nothing], -1)


def reference(x: Array, cos: Array, sin: Array, **given: Any) -> Array:
    return np.asarray(np.add(*_terms(x, cos, sin, given)))


def error_bound(exact: Array, x: Array, cos: Array, sin: Array, **given: Any) -> Array:
    straight, turned = _terms(x, cos, sin, given)
    return with_rounding(exact, epsilon("float32") * (np.abs(straight) + np.abs(turned)), x.dtype)
