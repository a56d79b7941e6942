"""Gradient rules for the standard operators that only move elements."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opwright.extending.register import register_operator, register_recent
from opwright.registry.operator import GradientRule
from opwright.rewrite.backward import Backward

_END = np.iinfo(np.int64).max


def _reshaped(
    g: Backward, dy: ir.Value, x: ir.Value, *how: object, **attributes: object
) -> ir.Value:
    return g.reshape_like(dy, x)


def _transpose(g: Backward, dy: ir.Value, x: ir.Value, perm: Sequence[int] = ()) -> ir.Value:
    return g.Transpose(dy, perm=np.argsort(perm).tolist()) if perm else g.Transpose(dy)


def _concat(g: Backward, dy: ir.Value, *inputs: ir.Value, axis: int) -> Sequence[ir.Value]:
    lengths = g.Concat(*(g.Gather(g.shape(value), [axis]) for value in inputs), axis=0)
    return g.node("Split", dy, lengths, axis=axis, outputs=len(inputs))


def _split(
    g: Backward,
    dy: ir.Value | Sequence[ir.Value | None],
    *inputs: object,
    axis: int = 0,
    **how: object,
) -> ir.Value:
    if isinstance(dy, ir.Value):
        return dy
    parts = (
        g.zeros_like(y) if part is None else part for part, y in zip(dy, g.outputs, strict=True)
    )
    return g.Concat(*parts, axis=axis)


def _slice(g: Backward, dy: ir.Value, x: ir.Value, *how: ir.Value | None) -> ir.Value:
    """The same Slice of each element's number says where its gradient goes."""
    size = g.Reshape(g.size(x), [1])
    places = g.Slice(g.reshape_like(g.count_to(size), x), *how)
    zeros = g.Expand(g.constant_like(0, dy), size)
    return g.reshape_like(g.ScatterElements(zeros, *(g.Reshape(v, [-1]) for v in (places, dy))), x)


def _gather(
    g: Backward, dy: ir.Value, x: ir.Value, indices: ir.Value, axis: int = 0
) -> list[ir.Value | None]:
    """As [before the axis, the axis, after it], so that no rank need be known."""
    shape = g.shape(x)
    onwards = g.slice(shape, axis, _END, 0)
    before, after = (
        g.ReduceProd(g.Concat([1], part, axis=0), keepdims=1)
        for part in (g.slice(shape, 0, axis, 0), g.slice(onwards, 1, _END, 0))
    )
    taken = g.Concat(before, g.Reshape(g.size(indices), [1]), after, axis=0)
    zeros = g.Expand(
        g.constant_like(0, dy), g.Concat(before, g.slice(onwards, 0, 1, 0), after, axis=0)
    )
    places = g.Expand(g.Unsqueeze(g.Reshape(indices, [-1]), [1]), taken)
    summed = g.ScatterElements(
        zeros, places, g.Reshape(dy, taken, allowzero=1), axis=1, reduction="add"
    )
    return [g.reshape_like(summed, x), None]


def _gather_elements(
    g: Backward, dy: ir.Value, x: ir.Value, indices: ir.Value, axis: int = 0
) -> list[ir.Value | None]:
    return [g.ScatterElements(g.zeros_like(x), indices, dy, axis=axis, reduction="add"), None]


def _gather_nd(
    g: Backward, dy: ir.Value, x: ir.Value, indices: ir.Value, batch_dims: int = 0
) -> list[ir.Value | None]:
    """The same node, on each element's number, says where its gradient goes."""
    size = g.Reshape(g.size(x), [1])
    places = g.GatherND(g.reshape_like(g.count_to(size), x), indices, batch_dims=batch_dims)
    flat = (g.Reshape(value, [-1]) for value in (places, dy))
    summed = g.ScatterElements(g.Expand(g.constant_like(0, dy), size), *flat, reduction="add")
    return [g.reshape_like(summed, x), None]


_RULES: dict[str, GradientRule] = {
    "Concat": _concat,
    "Expand": lambda g, dy, x, shape: g.unbroadcast(dy, x),
    "Flatten": _reshaped,
    "Reshape": _reshaped,
    "Squeeze": lambda g, dy, x, axes=None: g.Unsqueeze(dy, axes) if axes else _reshaped(g, dy, x),
    "Transpose": _transpose,
    "Unsqueeze": lambda g, dy, x, axes: g.Squeeze(dy, axes),
}

for _op_type, _rule in _RULES.items():
    register_operator(_op_type, gradient=_rule)
register_recent("Gather", gradient=_gather)
register_recent("GatherElements", gradient=_gather_elements)
register_recent("GatherND", gradient=_gather_nd)
register_recent("Slice", gradient=_slice)
register_recent("Split", gradient=_split)
