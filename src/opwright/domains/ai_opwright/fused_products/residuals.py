"""Moves a residual, or a gated layer's factor, into the product, which fetches it as it works."""

import onnx_ir as ir

from opwright.domains.ai_opwright.fused_products.activations import BIAS_AT
from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    attribute_values,
    input_of,
    is_private,
    made_by,
    shape_of,
    with_inputs,
)
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _trace(last: ir.Node) -> Match | None:
    for result, other in operand_pairs(last):
        product, shape = made_by(result, *BIAS_AT, domain=DOMAIN), shape_of(result)
        if product is None or product.graph is not last.graph or len(product.outputs) > 1:
            continue
        if last.op_type == "Mul" and not product.attributes.get_string("activation"):
            continue
        slot = BIAS_AT[product.op_type] + 1
        alike = shape is not None and None not in shape and shape == shape_of(other)
        if is_private(result) and alike and not is_fixed(other) and not input_of(product, slot):
            return traced([last, product], inputs=with_inputs(product, {slot: other}))
    return None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    product = match.node(*BIAS_AT)
    attributes = {k: v for k, v in attribute_values(product).items() if k != "gated"}
    attributes |= {"gated": 1} if match.has("Mul") else {}
    return g.node(product.op_type, *match.bindings["inputs"], domain=DOMAIN, **attributes)[0]


FUSIONS = tuple(
    Fusion(name, Search((op_type,), _trace, tuple(BIAS_AT)), _rewrite, lowering=True)
    for name, op_type in (("product_residual", "Add"), ("product_gate", "Mul"))
)
