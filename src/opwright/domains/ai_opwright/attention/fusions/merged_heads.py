"""For exporters that make batch and heads one axis, and part them again to add a mask."""

from collections.abc import Iterable, Sequence

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal
from opwright.registry.shape_rule import Dim
from opwright.registry.values import made_by, operand, shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Refusal

Parted = Sequence[Dim]
"""The batch and the heads."""


def _are_merged(four: Sequence[Dim], three: Sequence[Dim]) -> bool:
    return (len(four), len(three)) == (4, 3) and all(map(are_equal, four[2:], three[1:]))


def parted_by(reshapes: Iterable[ir.Node]) -> Parted | None:
    """From the Reshapes of the scores and the weights."""
    found = set()
    for node in reshapes:
        shapes = (shape_of(value) or () for value in (operand(node), node.outputs[0]))
        three, four = sorted(shapes, key=len)
        found.add(four[:2])
        if not _are_merged(four, three) or len(found) > 1:
            raise Refusal("the scores are reshaped, and not just between batch and heads")
    return found.pop() if found else None


def _unmerged(value: ir.Value) -> ir.Value | None:
    source = operand(view) if (view := made_by(value, "Reshape")) else None
    return source if _are_merged(shape_of(source) or (), shape_of(value) or ()) else None


def parted_before(operands: Iterable[ir.Value]) -> Parted | None:
    first, *others = ((shape_of(_unmerged(value)) or (None,))[:2] for value in operands)
    return first if None not in first and all(other == first for other in others) else None


def with_heads(g: Emitter, value: ir.Value, parted: Parted, merged: Dim) -> ir.Value:
    """For what broadcasts against three axes, of which the first is ``merged``."""
    shape = shape_of(value)
    if shape is not None and (len(shape) < 3 or (len(shape) == 3 and shape[0] == 1 != merged)):
        return value
    if shape is None or len(shape) != 3 or not are_equal(shape[0], merged):
        raise Refusal(f"{value.name!r} is not known to have a row for each batch and head")
    source = _unmerged(value)
    if source and all(map(are_equal, (shape_of(source) or ())[:2], parted)):
        return source
    if not isinstance(parted[1], int):
        raise Refusal("the number of heads is not known at load")
    first = g.constant([-1, parted[1]], "int64")
    result = g.Reshape(value, g.Concat(first, g.dim(value, 1), g.dim(value, 2), axis=0))
    result.shape = ir.Shape([*parted, *shape[1:]])
    return result
