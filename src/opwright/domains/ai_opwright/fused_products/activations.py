"""Moves an activation into the product before it, even where a Reshape lies between."""

import onnx_ir as ir

from opwright.domains.ai_opwright.quantized.coverage import BIAS
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, operand, with_inputs
from opwright.rewrite.constants import last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Unrelated
from opwright.rewrite.patterns import Search, traced

BIAS_AT = {"Gemm": 2, "MatMul": 2, "QuantizedMatMul": BIAS}  # and the residual is next
_FUNCTIONS = {("", "Relu"): "relu", ("com.microsoft", "BiasGelu"): "gelu", (DOMAIN, "Activate"): ""}


def _trace(node: ir.Node) -> Match | None:
    if (node.domain, node.op_type) not in _FUNCTIONS:
        return None
    view = made_by(operand(node), "Reshape")
    z = operand(view or node)
    product = made_by(z, "Gemm", "MatMul") or made_by(z, *BIAS_AT, domain=DOMAIN)
    if product is None or product.attributes.get_string("activation"):
        return None
    finished = input_of(product, BIAS_AT[product.op_type] + 1)
    return None if finished else traced([node, *([view] if view else []), product])


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    last, product = match.nodes[0], match.node(*BIAS_AT)
    attributes = {**attribute_values(product), "activation": _FUNCTIONS[last.domain, last.op_type]}
    attributes |= attribute_values(last)
    inputs, bias, slot = list(product.inputs), input_of(last, 1), BIAS_AT[product.op_type]
    if attributes["activation"] == "gelu" and len(match.nodes) == 2 and slot != BIAS:
        raise Unrelated("that is for the GELU fusions, unless they are disabled")
    if bias:
        width = last_dim(product.outputs[0])
        if input_of(product, slot) or not isinstance(width, int) or width != last_dim(bias):
            raise Unrelated("the product cannot take the bias")
        inputs = with_inputs(product, {slot: bias})
        attributes.pop("beta", None)
    [result] = g.node(product.op_type, *inputs, domain=DOMAIN, **attributes)
    if not match.has("Reshape"):
        return result
    view = match.node("Reshape")
    return g.Reshape(result, *view.inputs[1:], **attribute_values(view))


FUSIONS = (
    Fusion(
        "product_activation",
        Search(("Activate", "BiasGelu", "Relu"), _trace, needs=tuple(BIAS_AT)),
        _rewrite,
        lowering=True,
    ),
)
