"""MultiHeadAttention, Attention and QAttention around our node."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import onnx_ir as ir

from opwright.domains.adapted.multi_head_attention.schemas import FILTER
from opwright.domains.ai_opwright.attention.adapting import (
    are_equal,
    dim_of,
    opset_of,
    padded,
    with_past,
)
from opwright.domains.ai_opwright.quantized.coverage import objection
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, dtype_name, is_used, rank_of
from opwright.rewrite.constants import constant
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout

_Inputs = Sequence[Any]
_NEEDS_RANGE = 11


def _mask_objection(mask: ir.Value | None, q: ir.Value, attributes: dict[str, Any]) -> str | None:
    if attributes["num_heads"] < 1:
        return "it has no heads"
    if mask is None:
        return None
    if rank_of(mask) not in (1, 2, 3) or not are_equal(dim_of(mask, 0), dim_of(q, 0)):
        return "its mask is not known to be lengths or flags, with a row for each of the batch"
    if rank_of(mask) == 2 and dim_of(mask, 1) == 1:
        return "its mask has one column"
    if attributes.get("unidirectional") and attributes.get("mask_filter_value", FILTER) < -1e30:
        return "with its mask_filter_value, ONNX Runtime lets a masked query see later keys"
    return None


def _attend(
    g: Emitter,
    operands: Sequence[tuple[ir.Value, Layout]],
    mask: ir.Value | None,
    bias: ir.Value | None,
    attributes: dict[str, Any],
) -> ir.Value:
    k, key_layout = operands[1]
    if mask is not None:
        if rank_of(mask) == 1:
            lengths = g.with_axes("Unsqueeze", g.cast(mask, "int64"), [1, 2, 3])
            seen = g.Less(g.count_to(g.dim(k, key_layout.axes.index("l"))), lengths)
        else:
            seen = g.with_axes("Unsqueeze", g.Greater(mask, 0), [1, 2][: 4 - (rank_of(mask) or 0)])
        levels = (0, attributes.get("mask_filter_value", FILTER))
        mask = g.Where(seen, *(g.constant_like(level, k) for level in levels))
    own: dict[str, Any] = {"scale": scale} if (scale := attributes.get("scale")) else {"by_size": 1}
    for name, (_, layout) in zip("qkv", operands, strict=True):
        own |= layout.attributes(name)
    causal = "last" if attributes.get("unidirectional") else ""
    values = (value for value, _ in operands)
    return g.Attention(*values, bias, None, mask, domain=DOMAIN, causal=causal, y_axes="blw", **own)


def _too_old(node: ir.Node) -> str | None:
    return "the model's opset is older than 11" if (opset_of(node) or 99) < _NEEDS_RANGE else None


def _multi_head_objection(inputs: _Inputs, attributes: dict[str, Any]) -> str | None:
    q, k, v, bias, mask, _, past_key, past_value, *buffer = padded(inputs)
    if any(buffer):
        return "the kernel does not cover a cache in a shared buffer"
    if list(map(rank_of, (q, k, v))) not in ([3, 3, 3], [3, 4, 4]):
        return "its query, key and value are packed together, or their ranks are not known"
    if (past_key is None) != (past_value is None) or (past_key and rank_of(k) == 4):
        return "the kernel does not cover this kind of past"
    if bias and not all(isinstance(dim_of(x, -1), int) for x in (q, k, v)):
        return "the widths, which divide its bias, are not known at load"
    if attributes.get("unidirectional") and not are_equal(dim_of(q, 1), dim_of(k, -2)):
        return "it is causal, and there may be more new keys than queries, or fewer"
    return _mask_objection(mask, q, attributes)


def multi_head_declines(node: ir.Node) -> str | None:
    if any(map(is_used, node.outputs[3:])):
        return "its scores are read, and the kernel never holds them"
    reason = _too_old(node) or _multi_head_objection(node.inputs, attribute_values(node))
    if not reason and rank_of(node.inputs[1]) == 4 and any(map(is_used, node.outputs[1:])):
        return "the kernel does not cover present keys that came in heads"
    return reason


def multi_head(g: Emitter, *inputs: Any, folds: bool = False, **attributes: Any) -> list[ir.Value]:
    """If it ``folds`` a constant bias into three, each can go into the product before it."""
    if reason := _multi_head_objection(inputs, attributes):
        raise ValueError(reason)
    q, k, v, bias, mask, score_bias, past_key, past_value, *_ = padded(inputs)
    wide = Layout("blw", attributes["num_heads"])
    keys = wide if rank_of(k) == 3 else Layout()
    if bias is not None:
        width: Any = dim_of(q, -1)
        spans = (0, width), (width, 2 * width), (2 * width, 2**62)
        array = constant(bias) if folds else None
        parts = [g.slice(bias, a, b) if array is None else g.constant(array[a:b]) for a, b in spans]
        q = g.Add(q, parts[0])
        k, v = (g.Add(k, parts[1]), g.Add(v, parts[2])) if keys is wide else (k, v)
    k, v = with_past(g, k, keys, past_key), with_past(g, v, keys, past_value)
    operands = (q, wide), (k, Layout()), (v, Layout())
    return [_attend(g, operands, mask, score_bias, attributes), k, v]


def _widths(weights: ir.Value, attributes: dict[str, Any]) -> Sequence[int]:
    columns = dim_of(weights, -1)
    widths = (
        attributes.get("qkv_hidden_sizes") or [columns // 3] * 3 if isinstance(columns, int) else []
    )
    whole = len(widths) == 3 and all(w > 0 and w % attributes["num_heads"] == 0 for w in widths)
    return widths if whole and sum(widths) == columns else []


def _projecting_objection(inputs: _Inputs, attributes: dict[str, Any]) -> str | None:
    x, weights, _, mask, past, _, *buffer = padded(inputs)
    if any(buffer) or attributes.get("past_present_share_buffer"):
        return "the kernel does not cover a cache in a shared buffer"
    if attributes.get("do_rotary"):
        return "the kernel does not rotate"
    if reason := _mask_objection(mask, x, attributes):
        return reason
    if rank_of(x) != 3 or rank_of(weights) != 2 or not (widths := _widths(weights, attributes)):
        return "its input and weights are not known to hold whole heads"
    return "its past has heads of two sizes" if past and len(set(widths)) > 1 else None


def projecting_declines(node: ir.Node) -> str | None:
    attributes = attribute_values(node)
    if len(set(attributes.get("qkv_hidden_sizes", ()))) > 1 and any(map(is_used, node.outputs[1:])):
        return "its present has heads of two sizes"
    return _too_old(node) or _projecting_objection(node.inputs, attributes)


def projecting(g: Emitter, *inputs: Any, **attributes: Any) -> list[ir.Value | None]:
    if reason := _projecting_objection(inputs, attributes):
        raise ValueError(reason)
    x, weights, bias, mask, past, score_bias, *_ = padded(inputs)
    product = g.MatMul(x, weights) if bias is None else g.Add(g.MatMul(x, weights), bias)
    return _attend_projected(
        g, product, _widths(weights, attributes), (mask, past, score_bias), attributes
    )


def _attend_projected(
    g: Emitter, product: ir.Value, widths: Sequence[int], rest: _Inputs, attributes: dict[str, Any]
) -> list[ir.Value | None]:
    (mask, past, score_bias), heads = rest, attributes["num_heads"]
    starts = accumulate(widths, initial=0)
    q, *cached = (
        Layout("blw", heads, w // heads, at) for w, at in zip(widths, starts, strict=False)
    )
    pasts = [past and g.with_axes("Squeeze", g.slice(past, i, i + 1, 0), [0]) for i in (0, 1)]
    k, v = (with_past(g, product, *pair) for pair in zip(cached, pasts, strict=True))
    operands = [(k, Layout()), (v, Layout())] if past else [(product, own) for own in cached]
    result = _attend(g, [(product, q), *operands], mask, score_bias, attributes)
    if len(set(widths)) > 1:
        return [result]
    return [result, g.Concat(*(g.with_axes("Unsqueeze", half, [0]) for half in (k, v)), axis=0)]


def _quantized_objection(inputs: _Inputs, attributes: dict[str, Any]) -> str | None:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past, *_ = padded(inputs)
    if dtype_name(bias) != "float32":
        return "its scales are not float32"
    reason = _projecting_objection([x, weights, bias, mask, past], attributes)
    return reason or objection(weights, [x_zero, x_scale], zero, scale)


def quantized_declines(node: ir.Node) -> str | None:
    return _too_old(node) or _quantized_objection(node.inputs, attribute_values(node))


def quantized(g: Emitter, *inputs: Any, **attributes: Any) -> list[ir.Value | None]:
    if reason := _quantized_objection(inputs, attributes):
        raise ValueError(reason)
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past, *_ = padded(inputs)
    product = g.QuantizedMatMul(x, weights, x_zero, zero, x_scale, scale, bias, domain=DOMAIN)
    return _attend_projected(
        g, product, _widths(weights, attributes), (mask, past, None), attributes
    )
