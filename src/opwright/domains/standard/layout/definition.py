"""Gradient rules for the standard operators that only move elements."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opwright.extending.register import register_operator
from opwright.registry.operator import GradientRule
from opwright.rewrite.backward import Backward


def _reshaped(
    g: Backward, dy: ir.Value, x: ir.Value, *how: object, **attributes: object
) -> ir.Value:
    return g.reshape_like(dy, x)


def _transpose(g: Backward, dy: ir.Value, x: ir.Value, perm: Sequence[int] = ()) -> ir.Value:
    return g.Transpose(dy, perm=np.argsort(perm).tolist()) if perm else g.Transpose(dy)


def _concat(g: Backward, dy: ir.Value, *inputs: ir.Value, axis: int) -> Sequence[ir.Value]:
    lengths = g.Concat(*(g.Gather(g.shape(value), [axis]) for value in inputs), axis=0)
    return g.node("Split", dy, lengths, axis=axis, outputs=len(inputs))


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
