"""Attention in float64, and how far a kernel may be from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.domains.ai_opwright.tokens.reference import pack, unpack
from opwright.domains.standard.gelu.reference import with_rounding
from opwright.dtypes import Array, epsilon
from opwright.rewrite.heads_layout import Layout

_UNIT = epsilon("float32")


@dataclass(frozen=True)
class _Attended:
    """All in the usual order of axes."""

    scores: Array
    slack: Array
    """How far rounding may move each score."""
    v: Array
    mended: Array

    def weights(self, raised: Array | float = 0.0) -> Array:
        with np.errstate(all="ignore"):
            shifted = self.scores - self.scores.max(-1, keepdims=True, initial=-np.inf)
            weights = np.exp(shifted + raised) / np.exp(shifted).sum(-1, keepdims=True)
        return np.where(self.mended, 0, weights)


def _attend(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    keep: Array | None = None,
    mask: Array | None = None,
    live: Array | None = None,
    **attributes: Any,
) -> _Attended:
    given = zip("qkv", (q, k, v), strict=True)
    q, k, v = (Layout.of(attributes, name).read(x.astype("float64")) for name, x in given)
    if live is not None:
        q, k, v = (unpack(x, live, axis=2) for x in (q, k, v))
    if attributes.get("grouped"):
        k, v = (x.repeat(max(1, q.shape[1] // max(1, x.shape[1])), axis=1) for x in (k, v))
    (queries, size), keys = q.shape[2:], k.shape[2]
    scale = attributes.get("scale", 1.0) / (max(1, size) ** 0.5 if attributes.get("by_size") else 1)
    rounding = (size + 4) * _UNIT + epsilon("bfloat16") * 1.01 * _rounds(attributes)

    with np.errstate(all="ignore"):
        scores = scale * q @ k.swapaxes(2, 3)
        slack = rounding * abs(scale) * np.abs(q) @ np.abs(k).swapaxes(2, 3)
        if "operand_errors" in attributes:
            dq, dk, _ = attributes["operand_errors"]
            slack += abs(scale) * (
                dq @ (np.abs(k) + dk).swapaxes(2, 3) + np.abs(q) @ dk.swapaxes(2, 3)
            )
        if cap := attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
            slack = slack + 5 * _UNIT * np.abs(scores)
        if bias is not None:
            scores = scores + bias.astype("float64")
            slack = slack + _UNIT * np.abs(scores)
        if keep is not None:
            kept = keep != bool(attributes.get("inverted"))
            scores = np.where(kept, scores, np.float32(attributes.get("fill", -np.inf)))
            slack = np.where(kept, slack, 0)
        if mask is not None:
            scores = scores + mask.astype("float64")
            slack = slack + _UNIT * np.abs(scores)
        scores = np.where(np.isinf(scores.astype("float32")), scores * np.inf, scores)
    if causal := attributes.get("causal"):
        seen = np.tri(queries, keys, keys - queries if causal == "last" else 0, dtype=bool)
        scores = np.where(seen, scores, -np.inf)
    if live is not None:
        scores = np.where(live[:, None, None, :], scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    mended = {"": top > np.inf, "empty": top == -np.inf, "nan": ~np.isfinite(top)}
    slack = np.where(np.isfinite(scores), slack, 0)
    return _Attended(scores, slack, v, mended[attributes.get("mends", "")])


def _rounds(attributes: dict[str, Any]) -> bool:
    return bool(attributes.get("precision") == "bf16")


def _laid_out(heads: Array, inputs: tuple[Any, ...], attributes: dict[str, Any]) -> Array:
    live = inputs[6] if len(inputs) > 6 else None
    return Layout.of(attributes, "y").write(heads if live is None else pack(heads, live, axis=2))


def reference(*inputs: Any, **attributes: Any) -> Array:
    found = _attend(*inputs, **attributes)
    with np.errstate(invalid="ignore"):
        return _laid_out(found.weights() @ found.v, inputs, attributes)


def error_bound(exact: Array, *inputs: Any, **attributes: Any) -> Array:
    return with_rounding(exact, float32_error(*inputs, **attributes), inputs[0].dtype)


def float32_error(*inputs: Any, **attributes: Any) -> Array:
    """``operand_errors`` may say how far off the queries, keys and values are already."""
    found = _attend(*inputs, **attributes)
    weights, sizes, keys = found.weights(), np.abs(found.v), found.v.shape[2]
    with np.errstate(all="ignore"):
        below = found.scores.max(-1, keepdims=True, initial=-np.inf) - found.scores
        exponential = (4 + np.minimum(below, 90)) * _UNIT  # the kernel's own, and the subtraction
        moved = found.weights(found.slack + exponential) - weights + 1e-37
        total = moved.sum(-1, keepdims=True)
        error = (moved @ sizes + total * np.abs(weights @ found.v)) / (1 - np.minimum(total, 0.5))
        # However the weights are off, the result is a mean of the values.
        error = np.where(total < 0.5, error, 2 * sizes.max(2, keepdims=True, initial=0))
        summing = (72 + keys / 8) * _UNIT + epsilon("bfloat16") * 1.01 * _rounds(attributes)
        if "operand_errors" in attributes:
            error = error + (weights + moved) @ attributes["operand_errors"][2]
        return _laid_out(error + summing * (weights @ sizes), inputs, attributes)
