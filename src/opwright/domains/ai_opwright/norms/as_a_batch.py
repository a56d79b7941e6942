"""Keras 2 writes a LayerNorm as a BatchNormalization in which each token is a channel."""

import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    attribute_values,
    dtype_name,
    is_used,
    made_by,
    operand,
    shape_of,
)
from opwright.rewrite.constants import axes_of, constant, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, traced

_WITHIN_A_CHANNEL = [0, 2, 3]


def _is_all(value: ir.Value, number: float) -> bool:
    spread = made_by(value, "Expand")
    array = constant(operand(spread) if spread else value)
    return array is not None and bool((array == number).all())


def _over_channels(value: ir.Value | None, op_type: str, *, kept: int) -> ir.Node | None:
    node = made_by(value, op_type)
    fits = node and node.attributes.get_int("keepdims", 1) == kept
    return node if node and fits and axes_of(node) == _WITHIN_A_CHANNEL else None


def _statistics(batch: ir.Node, width: int) -> list[ir.Node]:
    """The nodes that give it each channel's own mean and variance, if they do."""
    rows = operand(batch)
    flat, quotient = made_by(batch.inputs[3], "Reshape", "Squeeze"), made_by(batch.inputs[4], "Div")
    if not flat or not quotient or scalar(quotient.inputs[1]) != width:
        return []
    mean = _over_channels(flat.inputs[0], "ReduceMean", kept=1)
    squares = _over_channels(quotient.inputs[0], "ReduceSumSquare", kept=0)
    centred = made_by(squares.inputs[0], "Sub") if squares else None
    if not mean or not squares or not centred or operand(mean) is not rows:
        return []
    own = tuple(centred.inputs) == (rows, mean.outputs[0])
    return [flat, quotient, squares, centred, mean] if own else []


def _trace(last: ir.Node) -> Match | None:
    batch = None if last.domain else made_by(last.inputs[0], "BatchNormalization")
    first = made_by(batch.inputs[0], "Reshape") if batch else None
    if not batch or not first or any(map(is_used, batch.outputs[1:])):
        return None
    x, rows = operand(first), shape_of(operand(batch)) or ()
    width = (shape_of(x) or (None,))[-1]
    if not isinstance(width, int) or (*rows[:1], *rows[2:]) != (1, width, 1):
        return None
    plain = _is_all(operand(batch, 1), 1) and _is_all(operand(batch, 2), 0)
    if not plain or batch.attributes.get_int("training_mode") or dtype_name(x) != "float32":
        return None
    statistics = _statistics(batch, width)
    return traced([last, batch, *statistics, first], x=x) if statistics else None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    last, x = match.nodes[0], match["x"]
    epsilon = match.node("BatchNormalization").attributes.get_float("epsilon", 1e-5)
    result = g.LayerNormalization(x, domain=DOMAIN, axis=-1, epsilon=epsilon)
    shape = shape_of(x) or ()
    if None not in shape and shape == shape_of(last.outputs[0]):
        return result
    rows = g.Reshape(result, [1, -1, shape[-1], 1])
    return g.Reshape(rows, *last.inputs[1:], **attribute_values(last))


FUSION = Fusion(
    "norm_as_batch",
    Search(("Reshape",), _trace, needs=("ReduceSumSquare",)),
    _rewrite,
    lowering=True,
    explained=("BatchNormalization",),
)
