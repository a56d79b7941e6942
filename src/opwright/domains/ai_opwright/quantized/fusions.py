"""The nodes that dynamic quantisation writes around MatMulInteger, as one."""

from collections.abc import Callable, Collection, Sequence

import onnx_ir as ir

from opwright.domains.ai_opwright.quantized.coverage import A_SCALE, A_ZERO, BIAS, RESIDUAL, A, fits
from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    attribute_values,
    dtype_name,
    input_of,
    made_by,
    operand,
    rank_of,
    shape_of,
    with_inputs,
)
from opwright.rewrite.constants import last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import Search, operand_pairs, traced

_NEEDS = ("DynamicQuantizeMatMul", "MatMulInteger", "MatMulIntegerToFloat", "QAttention")
_NODE = "QuantizedMatMul"


def _trace_scaling(last: ir.Node) -> Match | None:
    for floats, scale in operand_pairs(last):
        cast = made_by(floats, "Cast") if dtype_name(floats) == "float32" else None
        if not cast or not (product := made_by(operand(cast), "MatMulInteger")):
            continue
        both = made_by(scale, "Mul")
        pairs = [pair for pair in operand_pairs(both) if fits(pair[0])]
        pairs.sort(key=lambda pair: not made_by(pair[0], "DynamicQuantizeLinear"))
        if both and pairs:
            return traced([last, cast, product, both], a_scale=pairs[0][0], b_scale=pairs[0][1])
        return traced([last, cast, product], b_scale=scale)
    return None


def _scaled(g: Emitter, match: Match) -> ir.Value:
    product, b_scale = match.node("MatMulInteger"), match["b_scale"]
    a_scale = match.get("a_scale") or g.constant(1, "float32")
    if max(rank_of(a_scale) or 0, rank_of(b_scale) or 0) > (rank_of(operand(product)) or 1):
        raise Refusal("a scale could raise the result's rank")
    inputs = (input_of(product, index) for index in range(A_SCALE))
    return g.node(_NODE, *inputs, a_scale, b_scale, domain=DOMAIN)[0]


def _trace_quantising(node: ir.Node) -> Match | None:
    source = made_by(operand(node), "DynamicQuantizeLinear") if node.domain == DOMAIN else None
    if source is None or list(source.outputs) != [input_of(node, i) for i in (A, A_SCALE, A_ZERO)]:
        return None
    inputs = with_inputs(node, {A: operand(source), A_SCALE: None, A_ZERO: None})
    return traced([node, source], inputs=inputs)


def _trace_bias(last: ir.Node) -> Match | None:
    for result, bias in operand_pairs(last):
        node = made_by(result, _NODE, domain=DOMAIN)
        if (
            not node
            or node.attributes.get_string("activation")
            or any(node.inputs[BIAS : RESIDUAL + 1])
        ):
            continue
        columns, shape = last_dim(result), shape_of(bias) or ()
        if (
            fits(bias, columns)
            and shape[-1:] == (columns,)
            and len(shape) <= (rank_of(result) or 1)
        ):
            return traced([last, node], inputs=with_inputs(node, {BIAS: bias}))
    return None


def _rewired(g: Emitter, match: Match) -> ir.Value:
    attributes = attribute_values(match.node(_NODE))
    return g.node(_NODE, *match.bindings["inputs"], domain=DOMAIN, **attributes)[0]


def _fusion(
    name: str,
    last: Sequence[str],
    trace: Callable[[ir.Node], Match | None],
    rewrite: Callable[[Emitter, Match], ir.Value],
    shareable: Collection[str] = (),
) -> Fusion:
    return Fusion(name, Search(last, trace, _NEEDS), rewrite, lowering=True, shareable=shareable)


FUSIONS = (
    _fusion("quantized_scales", ["Mul"], _trace_scaling, _scaled, ["Mul"]),
    _fusion("quantized_input", [_NODE], _trace_quantising, _rewired, ["DynamicQuantizeLinear"]),
    _fusion("quantized_bias", ["Add"], _trace_bias, _rewired),
)
