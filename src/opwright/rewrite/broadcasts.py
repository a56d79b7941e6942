"""Finds the smallest tensor that broadcasts to a given one."""

import onnx_ir as ir

from opwright.registry.values import attribute_values, made_by, operand
from opwright.rewrite.constants import scalar
from opwright.rewrite.emitter import Emitter

_ELEMENTWISE = ("Add", "And", "Cast", "Div", "Equal", "Mul", "Neg", "Not", "Or", "Sub", "Where")
_VIEWS = ("Reshape", "Unsqueeze")
_DEEPEST = 8


def is_expanded(value: ir.Value | None, depth: int = _DEEPEST) -> bool:
    """Would `unexpanded` give something else?"""
    if made_by(value, "Expand") or _beside_truth(value):
        return True
    node = made_by(value, *_ELEMENTWISE) if depth else None
    return node is not None and any(is_expanded(source, depth - 1) for source in node.inputs)


def unexpanded(g: Emitter, value: ir.Value, depth: int = _DEEPEST) -> ir.Value:
    """Computes the value again, from before the Expands that feed it."""
    if not is_expanded(value, depth):
        return value
    node = value.producer()
    assert node is not None
    if source := operand(node) if node.op_type == "Expand" else _beside_truth(value):
        return unexpanded(g, source, depth)
    inputs = [unexpanded(g, source, depth - 1) for source in filter(None, node.inputs)]
    return g.node(node.op_type, *inputs, **attribute_values(node))[0]


def _beside_truth(value: ir.Value | None) -> ir.Value | None:
    """The other operand of an And with what is true everywhere."""
    if node := made_by(value, "And"):
        for index in (0, 1):
            if _is_true(operand(node, index)):
                return operand(node, 1 - index)
    return None


def _is_true(value: ir.Value, depth: int = _DEEPEST) -> bool:
    if scalar(value):
        return True
    if depth and (node := made_by(value, "And")):
        return all(_is_true(operand(node, index), depth - 1) for index in (0, 1))
    if not (node := made_by(value, "GreaterOrEqual")) or scalar(node.inputs[1]) != 0:
        return False
    source = operand(node)
    while view := made_by(source, *_VIEWS):
        source = operand(view)
    counting = made_by(source, "Range")
    return bool(counting and [scalar(counting.inputs[i]) for i in (0, 2)] == [0, 1])
