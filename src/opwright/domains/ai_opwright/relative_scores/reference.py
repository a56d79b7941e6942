"""Relative scores in float64, and how far a kernel may be from them."""

from typing import Any

import numpy as np

from opwright.domains.ai_opwright.tokens.reference import unpack
from opwright.dtypes import Array, epsilon
from opwright.rewrite.heads_layout import Layout

LIVE = 6


def _side(name: str, inputs: tuple[Any, ...], live: Any, attributes: dict[str, Any]) -> Array:
    x, table, index = inputs
    heads = Layout.of(attributes, name).read(x.astype("float64"))
    heads = heads if live is None else unpack(heads, live, axis=2)
    rows = table.astype("float64")[:, index.reshape(index.shape[-2:])]
    return np.asarray(
        attributes.get(f"{name}_scale", 1.0) * np.einsum("bhid,hijd->bhij", heads, rows)
    )


def reference(*inputs: Any, **attributes: Any) -> Array:
    given = (*inputs, *[None] * LIVE)
    live = given[LIVE]
    scores = _side("q", given[:3], live, attributes)
    if given[3] is not None:
        scores = scores + _side("k", given[3:LIVE], live, attributes).swapaxes(2, 3)
    if live is None:
        return scores
    return np.where(live[:, None, :, None] & live[:, None, None, :], scores, 0)


def error_bound(exact: Array, *inputs: Any, **attributes: Any) -> Array:
    sizes = [np.abs(x) if x is not None and x.dtype.kind == "f" else x for x in inputs]
    scales = {name: abs(attributes.get(name, 1.0)) for name in ("q_scale", "k_scale")}
    depth = max(table.shape[2] for table in inputs[1:LIVE:3] if table is not None)
    return np.asarray((depth + 3) * epsilon("float32") * reference(*sizes, **attributes | scales))
