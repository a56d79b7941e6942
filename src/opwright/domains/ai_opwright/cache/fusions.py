"""The Concat by which a decoder adds its new keys or values to those that it is fed."""

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.common import NEEDS
from opwright.domains.ai_opwright.attention.fusions.heads import LAYING_OUT, where_heads_lie
from opwright.registry.backends import DOMAIN
from opwright.registry.values import dtype_name, operand, rank_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, traced


def _trace(join: ir.Node) -> Match | None:
    if join.domain or len(join.inputs) != 2 or join.attributes.get_int("axis") not in (2, -2):
        return None
    past, new = operand(join), operand(join, 1)
    is_cache = past.is_graph_input() and join.outputs[0].is_graph_output()
    if not is_cache or (dtype_name(past), rank_of(past), rank_of(new)) != ("float32", 4, 4):
        return None
    source, layout, passed = where_heads_lie(new)
    return traced([join, *passed], past=past, x=source, layout=layout)


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    layout = match.bindings["layout"].attributes("x")
    return g.AppendHeads(match["past"], match["x"], domain=DOMAIN, **layout)


FUSION = Fusion(
    "cache", Search(("Concat",), _trace, NEEDS), _rewrite, lowering=True, shareable=LAYING_OUT
)
