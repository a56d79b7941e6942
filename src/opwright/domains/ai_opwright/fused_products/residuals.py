"""Moves a residual into the product before it, which fetches it while it multiplies."""

import onnx_ir as ir

from opwright.domains.ai_opwright.fused_products.activations import BIAS_AT
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, shape_of, with_inputs
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _trace(addition: ir.Node) -> Match | None:
    for result, residual in operand_pairs(addition):
        product, shape = made_by(result, *BIAS_AT, domain=DOMAIN), shape_of(result)
        if product is None or product.graph is not addition.graph or len(product.outputs) > 1:
            continue
        slot = BIAS_AT[product.op_type] + 1
        private = len(result.uses()) == 1 and not result.is_graph_output()
        alike = shape is not None and None not in shape and shape == shape_of(residual)
        if private and alike and not is_fixed(residual) and not input_of(product, slot):
            return traced([addition, product], inputs=with_inputs(product, {slot: residual}))
    return None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    product = match.node(*BIAS_AT)
    inputs, attributes = match.bindings["inputs"], attribute_values(product)
    return g.node(product.op_type, *inputs, domain=DOMAIN, **attributes)[0]


FUSIONS = (
    Fusion("product_residual", Search(("Add",), _trace, tuple(BIAS_AT)), _rewrite, lowering=True),
)
