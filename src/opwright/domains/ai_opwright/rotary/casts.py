"""A half model's Casts to float32 and back, around a Rotate that computes in float32 anyway."""

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.heads import LAYING_OUT, where_heads_lie
from opwright.domains.ai_opwright.rotary import operators
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, dtype_name, is_private, made_by, operand
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.heads_layout import Layout
from opwright.rewrite.patterns import Search, traced


def _trace(last: ir.Node) -> Match | None:
    rotated, half = operand(last), dtype_name(last.outputs[0])
    rotation = made_by(rotated, "Rotate", domain=DOMAIN)
    if not rotation or not is_private(rotated) or dtype_name(rotated) != "float32":
        return None
    casts = [*filter(None, (made_by(value, "Cast") for value in rotation.inputs))]
    if half not in ("float16", "bfloat16") or [dtype_name(operand(c)) for c in casts] != [half] * 3:
        return None
    (x, *tables), attributes = map(operand, casts), attribute_values(rotation)
    nodes = [last, rotation, casts[0]]
    if Layout.of(attributes, "x") == Layout():
        x, layout, passed = where_heads_lie(x)
        nodes, attributes = [*nodes, *passed], attributes | layout.attributes("x")
    return traced(nodes, inputs=[x, *tables], attributes=attributes)


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    return g.Rotate(*match.bindings["inputs"], domain=DOMAIN, **match.bindings["attributes"])


FUSION = Fusion(
    "rotary_casts",
    Search(("Cast",), _trace, needs=("Neg", operators.NAME)),
    _rewrite,
    lowering=True,
    shareable=(*LAYING_OUT, "Cast"),
)
