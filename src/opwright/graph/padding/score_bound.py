"""How far one query's scores can lie apart, whatever the model is fed.

A norm's result lies in a ball that its scale stretches and its bias moves. A head's projection
stretches that by at most its largest singular value, and no score exceeds |q| * |k|.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.graph.padding.locality import MASK_INPUTS, NORMS, RELATIVE
from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    attribute_values,
    dtype_name,
    input_of,
    made_by,
    operand,
    rank_of,
)
from opwright.rewrite.constants import constant, last_dim, scalar
from opwright.rewrite.heads_layout import Layout
from opwright.rewrite.patterns import operand_pairs

_DEEPEST = 8


class _Unbounded(Exception):
    pass


class _Ball(NamedTuple):
    """Each row is stretch * n + centre, for some n no longer than 1."""

    stretch: Array
    centre: Array

    @property
    def radius(self) -> float:
        return float(np.abs(self.stretch).max() + np.linalg.norm(self.centre))


def widest_spread(attention: ir.Node) -> float:
    """A score that a mask fills in counts as 0. Infinite where the graph sets no limit."""
    if any(made_by(input_of(attention, i), RELATIVE, domain=DOMAIN) for i in MASK_INPUTS):
        return math.inf
    given = attribute_values(attention)
    with np.errstate(all="ignore"):
        try:
            (q, q_offset), (k, k_offset) = (
                _by_head(operand(attention, i), Layout.of(given, name))
                for i, name in enumerate("qk")
            )
        except _Unbounded:
            return math.inf
        # What all keys share moves a query's scores together.
        queries, keys = q + q_offset, k + np.maximum(k, k_offset)
        spreads = queries * (keys if len(keys) == len(queries) else keys.max())
        spread = float(abs(given.get("scale", 1.0)) * spreads.max())
    return math.inf if math.isnan(spread) else spread


def _by_head(value: ir.Value, layout: Layout) -> tuple[Array, Array]:
    """For each head, how far its rows lie from a fixed one at most, and the length of that."""
    x, weights, bias = _projection(value)
    size = layout.size or (weights.shape[1] - layout.start) // layout.heads
    if not layout.is_wide or not size:
        raise _Unbounded
    taken = slice(layout.start, layout.start + layout.heads * size)
    ball = _ball(x, len(weights), _DEEPEST)
    stretched = (weights[:, taken].T * ball.stretch).reshape(layout.heads, size, -1)
    offsets = (ball.centre @ weights[:, taken] + bias[taken]).reshape(layout.heads, size)
    return _largest_singular(stretched), np.linalg.norm(offsets, axis=1)


def _projection(value: ir.Value) -> tuple[ir.Value, Array, Array]:
    """The input, the weights and the bias of the product that makes the value."""
    node = made_by(value, "MatMul") or made_by(value, "MatMul", domain=DOMAIN)
    if node is None or node.attributes.get_string("activation") or any(node.inputs[3:]):
        raise _Unbounded
    weights = constant(node.inputs[1])
    if weights is None or weights.ndim != 2 or not weights.size:
        raise _Unbounded
    bias = _row(input_of(node, 2), 0, weights.shape[1])
    return operand(node), weights.astype("float32", copy=False), bias


def _largest_singular(matrices: Array) -> Array:
    grams = matrices @ matrices.swapaxes(-1, -2)
    if not np.isfinite(grams).all():
        raise _Unbounded
    return np.asarray(np.sqrt(np.abs(np.linalg.eigvalsh(grams)[..., -1])))


def _ball(value: ir.Value, width: int, depth: int) -> _Ball:
    norm = made_by(value, *NORMS, domain=DOMAIN)
    embedding = made_by(value, "EmbedLayerNormalization", domain="com.microsoft")
    if not (node := norm or embedding) or value.index() != 0:
        radius = _radius(value, width, depth)
        return _Ball(np.full(width, radius, "float32"), np.zeros(width, "float32"))
    last_axis = node.attributes.get_int("axis", -1) in (-1, (rank_of(value) or 0) - 1)
    if not last_axis or node.attributes.get_float("epsilon", 0.0) < 0:
        raise _Unbounded
    scale, bias = (input_of(node, index) for index in ((1, 2) if norm else (5, 6)))
    return _Ball(_row(scale, 1, width) * math.sqrt(width), _row(bias, 0, width))


def _row(value: ir.Value | None, absent: float, width: int) -> Array:
    array = np.full(width, absent) if value is None else constant(value, width)
    if array is None or array.shape[-1:] != (width,):
        raise _Unbounded
    return array.astype("float32").ravel()


def _radius(value: ir.Value, width: int, depth: int) -> float:
    """For what comes before the first norm: tables, their sums, and a projection of them."""

    def of(source: ir.Value, own_width: int = width) -> float:
        return _ball(source, own_width, depth - 1).radius

    if not depth or last_dim(value) != width or "float" not in (dtype_name(value) or ""):
        raise _Unbounded
    if (table := constant(value)) is not None:
        squares = np.einsum("...i,...i", table, table, dtype="float32", casting="unsafe")
        return math.sqrt(squares.max(initial=0))
    if (node := made_by(value, "Cast", "Expand", "Gather", "Slice", "Unsqueeze")) and width > 1:
        axis, rank = node.attributes.get_int("axis", 0), rank_of(operand(node)) or 0
        if node.op_type != "Gather" or 0 <= axis < rank - 1:
            return of(operand(node))
    if node := made_by(value, "Add"):
        return of(operand(node)) + of(operand(node, 1))
    for rows, factor in operand_pairs(made_by(value, "Mul")):
        if (number := scalar(factor)) is not None:
            return abs(number) * of(rows)
    x, weights, bias = _projection(value)
    return float(of(x, len(weights)) * _largest_singular(weights) + np.linalg.norm(bias))
