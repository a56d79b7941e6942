"""For exporters that make batch and heads one axis, and part them again to add a mask."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal, dim_of
from opwright.domains.ai_opwright.attention.fusions.common import scaling
from opwright.registry.shape_rule import Dim
from opwright.registry.values import made_by, operand, rank_of, shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Refusal
from opwright.rewrite.patterns import permutation, swaps_last_two

Parted = Sequence[Dim]
"""The batch and the heads."""


def _is_product(merged: Dim, parted: Parted) -> bool:
    batch, heads = parted
    if not isinstance(heads, int) or batch is None:
        return False
    return merged == (batch * heads if isinstance(batch, int) else f"{heads}*{batch}")


def are_merged(four: Sequence[Dim], three: Sequence[Dim]) -> bool:
    """Two sizes that agree are enough, since the third follows from the total."""
    if (len(four), len(three)) != (4, 3):
        return False
    agreeing = sum(map(are_equal, four[2:], three[1:]))
    return agreeing == 2 or (agreeing == 1 and 0 not in four and _is_product(three[0], four[:2]))


def parted_by(reshapes: Iterable[ir.Node]) -> Parted | None:
    """From the Reshapes of the scores and the weights."""
    found = set()
    for node in reshapes:
        shapes = (shape_of(value) or () for value in (operand(node), node.outputs[0]))
        three, four = sorted(shapes, key=len)
        found.add(four[:2])
        if not are_merged(four, three) or len(found) > 1:
            raise Refusal("the scores are reshaped, and not just between batch and heads")
    return found.pop() if found else None


class _Origin(NamedTuple):
    """Of a value whose batch and heads are merged."""

    parted: Parted
    emit: Callable[[Emitter], ir.Value]
    """Makes it anew with four axes, from what lies before the merge."""


def _origin(value: ir.Value) -> _Origin | None:
    node = made_by(value, "Div", "Mul", "Reshape", "Transpose")
    if node is None or rank_of(value) != 3:
        return None
    if node.op_type == "Reshape":
        source, shape = operand(node), shape_of(operand(node)) or ()
        if are_merged(shape, shape_of(value) or ()):
            return _Origin(shape[:2], lambda g: source)
        return _turned_whole(source, shape_of(value) or ())
    if node.op_type == "Transpose":
        if swaps_last_two(node, rank=3) and (inner := _origin(operand(node))):
            return _Origin(inner.parted, lambda g: g.Transpose(inner.emit(g), perm=[0, 1, 3, 2]))
        return _of_one_sequence(node)
    if not (scaled := scaling(node)) or not (plain := _origin(scaled[0])):
        return None
    factor = operand(node, int(operand(node) is scaled[0]))
    return _Origin(plain.parted, lambda g: g.node(node.op_type, plain.emit(g), factor)[0])


def _in_heads(tokens: ir.Value, size: Dim, order: Sequence[int]) -> _Origin | None:
    """From [batch, length, width], as [batch, length, heads, size] in that order."""
    shape = shape_of(tokens) or ()
    if len(shape) != 3 or not isinstance(width := shape[2], int) or not isinstance(size, int):
        return None
    if not width or not size or width % size:
        return None
    target = [0, 0, width // size, size]
    return _Origin(
        (shape[0], width // size), lambda g: g.Transpose(g.Reshape(tokens, target), perm=order)
    )


def _turned_whole(source: ir.Value, merged: Sequence[Dim]) -> _Origin | None:
    """Normalising leaves keys as one Transpose of all heads, and then the Reshape."""
    turn = made_by(source, "Transpose")
    if not turn or not swaps_last_two(turn, rank=3):
        return None
    found = _in_heads(operand(turn), merged[1], [0, 2, 3, 1])
    fits = found and are_merged([*found.parted, merged[1], dim_of(source, 2)], merged)
    return found if fits else None


def _of_one_sequence(turn: ir.Node) -> _Origin | None:
    """Normalising drops a batch of 1 as the heads are cut, and leaves nothing to merge."""
    cut, order = made_by(operand(turn), "Reshape"), permutation(turn)
    shape = shape_of(operand(turn)) or ()
    if not cut or order not in ([1, 0, 2], [1, 2, 0]) or len(shape) != 3:
        return None
    found = _in_heads(operand(cut), shape[2], [0, *(axis + 1 for axis in order)])
    return found if found and found.parted == (1, shape[1]) else None


def parted_before(operands: Iterable[ir.Value]) -> Parted | None:
    first, *others = (found.parted if found else (None,) for found in map(_origin, operands))
    return first if None not in first and all(other == first for other in others) else None


def _size(g: Emitter, value: ir.Value, axis: int) -> ir.Value:
    """A tensor whose shape is read cannot be fused away."""
    known = dim_of(value, axis)
    return g.constant([known], "int64") if known and isinstance(known, int) else g.dim(value, axis)


def with_heads(g: Emitter, value: ir.Value, parted: Parted, merged: Dim) -> ir.Value:
    """For what broadcasts against three axes, of which the first is ``merged``."""
    shape = shape_of(value)
    if shape is not None and (len(shape) < 3 or (len(shape) == 3 and shape[0] == 1 != merged)):
        return value
    if shape is None or len(shape) != 3 or not are_equal(shape[0], merged):
        raise Refusal(f"{value.name!r} is not known to have a row for each batch and head")
    if (origin := _origin(value)) and all(map(are_equal, origin.parted, parted)):
        result = origin.emit(g)
    elif isinstance(parted[1], int):
        first = g.constant([-1, parted[1]], "int64")
        result = g.Reshape(value, g.Concat(first, _size(g, value, 1), _size(g, value, 2), axis=0))
    else:
        raise Refusal("the number of heads is not known at load")
    if result.shape is None:
        result.shape = ir.Shape([*parted, *shape[1:]])
    return result


def merged_again(g: Emitter, result: ir.Value, q: ir.Value, v: ir.Value) -> ir.Value:
    """Given the queries and values that still have three axes."""
    return g.Reshape(
        result, g.Concat(g.constant([-1], "int64"), _size(g, q, 1), _size(g, v, 2), axis=0)
    )
