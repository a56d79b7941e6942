"""Brings a bias back to its product, where a Reshape has cut the columns into heads first."""

import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, made_by, operand, shape_of
from opwright.rewrite.constants import constant, last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _trace(last: ir.Node) -> Match | None:
    for value, bias in operand_pairs(last):
        if not (view := made_by(value, "Reshape")):
            continue
        columns = operand(view)
        product = made_by(columns, "MatMul") or made_by(columns, "QuantizedMatMul", domain=DOMAIN)
        width, shape = last_dim(columns), shape_of(value) or ()
        array = constant(bias, width) if product and isinstance(width, int) else None
        if array is None or array.ndim < 2 or array.shape != shape[-array.ndim :]:
            continue
        if array.size == width:
            return traced([last, view], bias=array.ravel())
    return None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    view = match.node("Reshape")
    biased = g.Add(operand(view), g.constant(match.bindings["bias"]))
    return g.Reshape(biased, *view.inputs[1:], **attribute_values(view))


FUSION = Fusion(
    "product_head_bias", Search(("Add",), _trace, needs=("Softmax",)), _rewrite, lowering=True
)
