"""Moves an activation into the product before it, even where a Reshape lies between."""

import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, operand
from opwright.rewrite.constants import last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Unrelated
from opwright.rewrite.patterns import Search, traced

_PRODUCTS = ("Gemm", "MatMul")


def _trace(node: ir.Node) -> Match | None:
    if (node.domain, node.op_type) not in (("", "Relu"), (DOMAIN, "Activate")):
        return None
    view = made_by(operand(node), "Reshape")
    z = operand(view or node)
    product = made_by(z, *_PRODUCTS) or made_by(z, *_PRODUCTS, domain=DOMAIN)
    if product is None or product.attributes.get_string("activation") or input_of(product, 3):
        return None
    return traced([node, *([view] if view else []), product])


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    last, product = match.nodes[0], match.node(*_PRODUCTS)
    function = attribute_values(last) or {"activation": "relu"}
    inputs, attributes = list(product.inputs), {**attribute_values(product), **function}
    if bias := input_of(last, 1):
        width = last_dim(product.outputs[0])
        if input_of(product, 2) or not isinstance(width, int) or width != last_dim(bias):
            raise Unrelated("the product cannot take the bias")
        inputs[2:] = [bias]
        attributes.pop("beta", None)
    elif function["activation"] == "gelu" and not match.has("Reshape"):
        raise Unrelated("that is for the GELU fusions, unless they are disabled")
    [result] = g.node(product.op_type, *inputs, domain=DOMAIN, **attributes)
    if not match.has("Reshape"):
        return result
    view = match.node("Reshape")
    return g.Reshape(result, *view.inputs[1:], **attribute_values(view))


FUSIONS = (
    Fusion(
        "product_activation",
        Search(("Activate", "Relu"), _trace, needs=_PRODUCTS),
        _rewrite,
        lowering=True,
    ),
)
