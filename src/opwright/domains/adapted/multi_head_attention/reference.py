"""The forms that the kernel covers, in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opwright.domains.adapted.multi_head_attention.schemas import FILTER
from opwright.domains.ai_opwright.attention import reference as ours
from opwright.domains.ai_opwright.attention.adapting import padded
from opwright.domains.standard.gelu.reference import with_rounding
from opwright.dtypes import Array, epsilon
from opwright.rewrite.heads_layout import Layout

_Call = tuple[tuple[Any, ...], dict[str, Any]]


def _as_ours(
    operands: list[Array], pasts: Any, mask: Array | None, bias: Array | None, **attributes: Any
) -> _Call:
    wide = Layout("blw", attributes["num_heads"])
    q, k, v = (wide.read(x) if x.ndim == 3 else x for x in operands)
    if pasts is not None and pasts[0] is not None:
        k, v = (
            np.concatenate([old.astype("float64"), new], 2)
            for old, new in zip(pasts, (k, v), strict=True)
        )
    if mask is not None:
        seen = np.arange(k.shape[2]) < mask[:, None] if mask.ndim == 1 else mask > 0
        seen = seen.reshape(len(seen), 1, -1, k.shape[2])
        mask = np.where(seen, 0, np.float32(attributes.get("mask_filter_value", FILTER)))
    scale = {"scale": attributes["scale"]} if attributes.get("scale") else {"by_size": 1}
    causal = "last" if attributes.get("unidirectional") else ""
    return (q, k, v, bias, None, mask), {"y_axes": "blw", "causal": causal, **scale}


def _multi_head(*inputs: Any, **attributes: Any) -> tuple[_Call, _Call]:
    """Also with the operands' errors in their place."""
    q, k, v, bias, mask, score_bias, past_key, past_value, *_ = padded(inputs)
    operands = [x.astype("float64") for x in (q, k, v)]
    if bias is not None:
        parts = np.split(bias.astype("float64"), [q.shape[2], 2 * q.shape[2]])
        operands = [x + part if x.ndim == 3 else x for x, part in zip(operands, parts, strict=True)]
    errors = [epsilon("float32") * np.abs(x) for x in operands]
    rest = (past_key, past_value), mask, score_bias
    none = None if past_key is None else (0 * past_key, 0 * past_value)
    return _as_ours(operands, *rest, **attributes), _as_ours(errors, none, None, None, **attributes)


def _projecting(*inputs: Any, **attributes: Any) -> tuple[_Call, _Call]:
    x, weights, bias, mask, past, score_bias, *_ = padded(inputs)
    x, weights, bias = (np.asarray(0 if a is None else a, "float64") for a in (x, weights, bias))
    cuts = np.cumsum(attributes.get("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3)[:2]
    error = (len(weights) + 2) * epsilon("float32") * (np.abs(x) @ np.abs(weights) + np.abs(bias))
    return (
        _as_ours(np.split(x @ weights + bias, cuts, -1), past, mask, score_bias, **attributes),
        _as_ours(
            np.split(error, cuts, -1), None if past is None else 0 * past, None, None, **attributes
        ),
    )


def _quantized(*inputs: Any, **attributes: Any) -> tuple[_Call, _Call]:
    x, weights, bias, x_scale, scale, mask, x_zero, zero, past, *_ = padded(inputs)
    x = (x.astype("float64") - (0 if x_zero is None else x_zero)) * x_scale
    weights = (weights.astype("float64") - (0 if zero is None else zero)) * scale
    return _projecting(x, weights, bias, mask, past, **attributes)


def multi_head(*inputs: Any, **attributes: Any) -> tuple[Array, ...]:
    arrays, own = _multi_head(*inputs, **attributes)[0]
    return ours.reference(*arrays, **own), arrays[1], arrays[2]


def _with_present(
    calls: Callable[..., tuple[_Call, _Call]], *inputs: Any, **attributes: Any
) -> tuple[Array, ...]:
    arrays, own = calls(*inputs, **attributes)[0]
    present = [np.stack(arrays[1:3])] if arrays[1].shape == arrays[2].shape else []
    return ours.reference(*arrays, **own), *present


def _bound(calls: Callable[..., tuple[_Call, _Call]]) -> Callable[..., Array]:
    def error_bound(exact: Array, *inputs: Any, **attributes: Any) -> Array:
        (arrays, own), (errors, _) = calls(*inputs, **attributes)
        error = ours.float32_error(*arrays, operand_errors=errors[:3], **own)
        return with_rounding(exact, error, "float32" if calls is _quantized else inputs[0].dtype)

    return error_bound


multi_head_error_bound, projecting_error_bound = _bound(_multi_head), _bound(_projecting)
projecting, quantized = partial(_with_present, _projecting), partial(_with_present, _quantized)
quantized_error_bound = _bound(_quantized)
