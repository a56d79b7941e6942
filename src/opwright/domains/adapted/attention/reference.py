"""The forms that the kernel covers, in float64, with the masks of the latest opset."""

from typing import Any

import numpy as np

from opwright.domains.ai_opwright.attention import reference as ours
from opwright.dtypes import Array
from opwright.rewrite.heads_layout import Layout


def _as_ours(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    *past: Array | None,
    is_causal: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    q_num_heads: int = 1,
    kv_num_heads: int = 1,
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    queries, keys = (
        Layout("blw", n) if q.ndim == 3 else Layout() for n in (q_num_heads, kv_num_heads)
    )
    k, v = keys.read(k), keys.read(v)
    if has_past := any(x is not None for x in past):
        k, v = (np.concatenate(pair, 2) for pair in zip(past, (k, v), strict=True))  # type: ignore[arg-type]
    masks = (mask, None) if mask is not None and mask.dtype == bool else (None, mask)
    return (q, k, v, None, *masks), {
        "grouped": 1,
        "mends": "empty",
        "causal": ("last" if has_past else "first") if is_causal else "",
        "softcap": softcap,
        "y_axes": queries.axes,
        **queries.attributes("q"),
        **({"by_size": 1} if scale is None else {"scale": scale}),
    }


def reference(*inputs: Any, **attributes: Any) -> tuple[Array, ...]:
    arrays, own = _as_ours(*inputs, **attributes)
    return ours.reference(*arrays, **own), arrays[1], arrays[2]


def error_bound(exact: Array, *inputs: Any, **attributes: Any) -> Array:
    arrays, own = _as_ours(*inputs, **attributes)
    return ours.error_bound(exact, *arrays, **own)
