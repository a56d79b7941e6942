"""x * cos + concat(-second half of x, first half of x) * sin, as exporters spell it."""

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import dim_of
from opwright.domains.ai_opwright.attention.fusions.heads import LAYING_OUT, where_heads_lie
from opwright.registry.backends import DOMAIN
from opwright.registry.values import made_by, operand, rank_of
from opwright.rewrite.columns import run_of_columns
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _turning(turned: ir.Value) -> tuple[ir.Value, list[ir.Node]] | None:
    """The tensor whose halves these are, and the nodes between."""
    join = made_by(turned, "Concat")
    negation = made_by(join.inputs[0], "Neg") if join and len(join.inputs) == 2 else None
    if not join or not negation or join.attributes.get_int("axis") not in (-1, 3):
        return None
    first, second = run_of_columns(operand(join, 1)), run_of_columns(operand(negation))
    if not first or not second or first.source is not second.source:
        return None
    half, size = first.width, dim_of(first.source, -1)
    if (first.start, second.start, second.width, size) != (0, half, half, 2 * half):
        return None
    return first.source, [join, negation, first.node, second.node]


def _trace(last: ir.Node) -> Match | None:
    for one, other in operand_pairs(last):
        straight, crossed = made_by(one, "Mul"), made_by(other, "Mul")
        for turned, sin in operand_pairs(crossed) if straight else ():
            x, between = _turning(turned) or (None, [])
            for same, cos in operand_pairs(straight):
                if same is x and straight and crossed and rank_of(x) == 4 and not is_fixed(x):
                    source, layout, passed = where_heads_lie(same)
                    nodes = [last, straight, crossed, *between, *passed]
                    return traced(nodes, x=source, layout=layout, cos=cos, sin=sin, heads=x)
    return None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    for table in (match["cos"], match["sin"]):
        if (rank_of(table) or 5) > 4 or dim_of(table, -1) != dim_of(match["heads"], -1):
            raise Refusal(f"{table.name!r} is not known to have a number for each of a head's")
    layout = match.bindings["layout"].attributes("x")
    return g.Rotate(match["x"], match["cos"], match["sin"], domain=DOMAIN, **layout)


FUSION = Fusion(
    "rotary",
    Search(("Add",), _trace, needs=("Neg",)),
    _rewrite,
    lowering=True,
    shareable=LAYING_OUT,
    explained=("Neg",),
)
