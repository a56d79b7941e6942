"""x * cos + turned(x) * sin, as exporters spell it, of whole heads or of their first numbers."""

from typing import NamedTuple

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import dim_of
from opwright.domains.ai_opwright.attention.fusions.heads import LAYING_OUT, where_heads_lie
from opwright.domains.ai_opwright.rotary import casts, operators
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, operand, rank_of, shape_of
from opwright.rewrite.columns import run_of_columns
from opwright.rewrite.constants import axes_of, is_fixed, keeps_leading_axes, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.heads_layout import Layout
from opwright.rewrite.patterns import Search, operand_pairs, traced


class _Turning(NamedTuple):
    source: ir.Value
    nodes: list[ir.Node]
    neighbours: bool = False
    backwards: bool = False


def _joined(value: ir.Value, rank: int) -> ir.Node | None:
    """The Concat of two along the last axis."""
    join = made_by(value, "Concat")
    fits = join and len(join.inputs) == 2 and join.attributes.get_int("axis") in (-1, rank - 1)
    return join if fits else None


def _turned_halves(turned: ir.Value) -> _Turning | None:
    """concat(-x[half:], x[:half]), or backwards, concat(x[half:], -x[:half])"""
    if not (join := _joined(turned, 4)):
        return None
    left, right = operand(join), operand(join, 1)
    if negation := made_by(left, "Neg"):
        left, backwards = operand(negation), False
    elif negation := made_by(right, "Neg"):
        right, backwards = operand(negation), True
    else:
        return None
    first, second = run_of_columns(right), run_of_columns(left)
    if not first or not second or first.source is not second.source:
        return None
    half, size = first.width, dim_of(first.source, -1)
    if (first.start, second.start, second.width, size) != (0, half, half, 2 * half):
        return None
    return _Turning(first.source, [join, negation, first.node, second.node], backwards=backwards)


def _every_other(value: ir.Value, start: int) -> ir.Node | None:
    """The Slice that takes every other number of the last axis."""
    node, half = made_by(value, "Slice"), dim_of(value, -1)
    if not node or not isinstance(half, int) or dim_of(operand(node), -1) != 2 * half:
        return None
    first, axis, step = (scalar(input_of(node, index)) for index in (1, 3, 4))
    return node if (first, step) == (start, 2) and axis in (-1, 3) else None


def _adds_last_axis(node: ir.Node) -> bool:
    before, after = (shape_of(value) or () for value in (operand(node), node.outputs[0]))
    if len(before) != 4 or after[3:] != (before[3], 1):
        return False
    return (
        axes_of(node) in ([-1], [4]) if node.op_type == "Unsqueeze" else keeps_leading_axes(node, 3)
    )


def _turned_neighbours(turned: ir.Value) -> _Turning | None:
    """stack(-x[1::2], x[::2], axis=-1), with those two axes made one again."""
    merge = made_by(turned, "Reshape")
    if not merge or rank_of(turned) != 4 or not (join := _joined(operand(merge), 5)):
        return None
    lifts = [*filter(None, (made_by(value, "Reshape", "Unsqueeze") for value in join.inputs))]
    if len(lifts) != 2 or not all(map(_adds_last_axis, lifts)):
        return None
    negation, evens = made_by(operand(lifts[0]), "Neg"), _every_other(operand(lifts[1]), 0)
    odds = negation and _every_other(operand(negation), 1)
    if not negation or not evens or not odds or operand(evens) is not operand(odds):
        return None
    if dim_of(turned, -1) != dim_of(operand(evens), -1) or not keeps_leading_axes(merge, 3):
        return None
    return _Turning(operand(evens), [merge, join, *lifts, negation, evens, odds], neighbours=True)


def _trace(last: ir.Node) -> Match | None:
    for one, other in operand_pairs(last):
        straight, crossed = made_by(one, "Mul"), made_by(other, "Mul")
        for turned, sin in operand_pairs(crossed) if straight else ():
            turning = _turned_halves(turned) or _turned_neighbours(turned)
            for x, cos in (
                operand_pairs(straight) if turning and rank_of(turning.source) == 4 else ()
            ):
                if turning and x is turning.source and straight and crossed and not is_fixed(x):
                    source, layout, passed = where_heads_lie(x)
                    nodes = [last, straight, crossed, *turning.nodes, *passed]
                    own = layout.attributes("x") | ({"neighbours": 1} if turning.neighbours else {})
                    return traced(
                        nodes, x=source, attributes=own, cos=cos, sin=sin, turning=turning
                    )
    return None


def _whole(g: Emitter, table: ir.Value, heads: ir.Value) -> ir.Value:
    own, size = dim_of(table, -1), dim_of(heads, -1)
    if (rank_of(table) or 5) > 4 or (isinstance(own, int) and own != size):
        raise Refusal(f"{table.name!r} is not known to have a number for each of a head's")
    # Older exports of repeat_interleave leave the size open, and it might be 1.
    return table if own == size else g.Expand(table, [size])


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    turning = match.bindings["turning"]
    cos, sin = (_whole(g, match[name], turning.source) for name in ("cos", "sin"))
    sin = g.Neg(sin) if turning.backwards else sin
    return g.Rotate(match["x"], cos, sin, domain=DOMAIN, **match.bindings["attributes"])


def _trace_part(last: ir.Node) -> Match | None:
    """concat(rotated x[:span], x[span:])"""
    rotation = _joined(last.outputs[0], 4) and made_by(last.inputs[0], "Rotate", domain=DOMAIN)
    if not rotation or not (rest := run_of_columns(operand(last, 1))) or not rest.start:
        return None
    given, whole = attribute_values(rotation), rest.source
    if given.get("span") or rank_of(whole) != 4 or dim_of(whole, -1) != rest.start + rest.width:
        return None
    if where_heads_lie(whole, size=rest.start)[:2] != (operand(rotation), Layout.of(given, "x")):
        return None
    source, layout, passed = where_heads_lie(whole)
    own = {k: v for k, v in given.items() if not k.startswith("x_")} | layout.attributes("x")
    nodes = [last, rotation, rest.node, *passed]
    return traced(nodes, x=source, attributes=own | {"span": rest.start}, rotation=rotation)


def _rewrite_part(g: Emitter, match: Match) -> ir.Value:
    tables = match.bindings["rotation"].inputs[1:]
    return g.Rotate(match["x"], *tables, domain=DOMAIN, **match.bindings["attributes"])


FUSIONS = (
    operators.FUSION,
    casts.FUSION,
    Fusion(
        "rotary",
        Search(("Add",), _trace, needs=("Neg",)),
        _rewrite,
        lowering=True,
        shareable=LAYING_OUT,
        explained=("Neg",),
    ),
    Fusion(
        "rotary_part",
        Search(("Concat",), _trace_part, needs=("Neg", operators.NAME)),
        _rewrite_part,
        lowering=True,
        shareable=LAYING_OUT,
    ),
)
