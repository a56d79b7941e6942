"""The standard Attention around our node."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import (
    are_equal,
    dim_of,
    opset_of,
    padded,
    with_past,
)
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, dtype_name, is_used, rank_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout

_PADS_ITS_MASK, _LOWEST_IS_A_NUMBER = 24, 25  # from these opsets on
_COVERED = ("is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale", "softcap")
_IDLE = {
    "softmax_precision": (1,),
    "left_window_size": (-1,),
    "right_window_size": (-1,),
}


def _uncovered(
    inputs: Sequence[ir.Value | None], attributes: dict[str, Any], opset: int
) -> str | None:
    q, k, v, mask, past_key, past_value, *more = padded(inputs)
    for name, value in attributes.items():
        if name not in _COVERED and value not in _IDLE.get(name, ()):
            return f"the kernel does not cover {name}={value}"
    if not 0 <= attributes.get("softcap", 0) < np.inf:
        return "its softcap is negative, or is not finite"
    if any(more):
        return "the kernel does not cover nonpad_kv_seqlen"
    if {rank_of(x) for x in (q, k, v)} not in ({3}, {4}) or (past_key is None) != (
        past_value is None
    ):
        return "its inputs are not known to be all of three axes or all of four, with a whole past"
    if rank_of(q) == 3 and min(attributes.get(f"{x}_num_heads", 0) for x in ("q", "kv")) < 1:
        return "it does not say how many heads there are"
    if dtype_name(v) != dtype_name(q) or (mask and dtype_name(mask) not in ("bool", dtype_name(q))):
        return "its inputs have different types"
    if attributes.get("is_causal") and past_key and not are_equal(dim_of(q, -2), dim_of(k, -2)):
        return "it is causal with a past, and there may be more new keys than queries, or fewer"
    fits = not past_key and are_equal(dim_of(mask, -1), dim_of(k, -2))
    if mask and opset >= _PADS_ITS_MASK and not fits:
        return "its mask may be shorter than the keys"
    return None


def declines(node: ir.Node) -> str | None:
    if any(map(is_used, node.outputs[3:])):
        return "its scores are read, and the kernel never holds them"
    if node.inputs[3:] and node.inputs[3] and opset_of(node) is None:
        return "what its mask means depends on the opset, which a subgraph does not show"
    return _uncovered(node.inputs, attribute_values(node), opset_of(node) or 0)


def adapt(g: Emitter, node: ir.Node) -> list[ir.Value]:
    return decompose(g, *node.inputs, **attribute_values(node))


def decompose(g: Emitter, *inputs: Any, **attributes: Any) -> list[ir.Value]:
    if reason := _uncovered(inputs, attributes, g.opset):
        raise ValueError(reason)
    q, k, v, mask, past_key, past_value, *_ = padded(inputs)
    queries = keys = Layout()
    if rank_of(q) == 3:
        queries, keys = (Layout("blw", attributes[f"{x}_num_heads"]) for x in ("q", "kv"))
    k, v = with_past(g, k, keys, past_key), with_past(g, v, keys, past_value)
    keep, mask = (mask, None) if dtype_name(mask) == "bool" else (None, mask)
    if mask is not None and g.opset < _LOWEST_IS_A_NUMBER:  # as ONNX Runtime has it
        lowest = mask.dtype.min
        mask = g.Where(g.Equal(mask, float(lowest)), -np.inf, mask)
    scale = {"scale": attributes["scale"]} if "scale" in attributes else {"by_size": 1}
    scale |= {"softcap": attributes["softcap"]} if attributes.get("softcap") else {}
    causal = "last" if past_key else "first"
    result = g.Attention(
        *(q, k, v, None, keep, mask),
        domain=DOMAIN,
        grouped=1,
        mends="empty",
        causal=causal if attributes.get("is_causal") else "",
        y_axes=queries.axes,
        **queries.attributes("q"),
        **scale,
    )
    return [result, k, v]
