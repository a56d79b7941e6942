"""Finds the norms that exporters spell out."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.norms.coverage import why_not_a_row
from opwright.domains.ai_opwright.norms.statistics import (
    MEANS,
    Root,
    centring,
    first_axis,
    inverse_root_of,
    root_of,
)
from opwright.registry.backends import DOMAIN
from opwright.registry.values import dtype_name, is_used, made_by, operand, rank_of
from opwright.rewrite.constants import is_fixed, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated, fixed_scalar
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _factors(value: ir.Value) -> Iterator[tuple[Root, ir.Value | None]]:
    """One over the root, with the scale by which TensorFlow and Flax multiply that first."""
    if root := inverse_root_of(value):
        yield root, None
    product = made_by(value, "Mul")
    for inverse, scale in operand_pairs(product):
        if product and (root := inverse_root_of(inverse)):
            yield root._replace(nodes=[product, *root.nodes]), scale


def _matched(nodes: list[ir.Node], root: Root, **affine: ir.Value | None) -> Match:
    x, centred, _ = root.spread
    return traced([*nodes, *root.nodes], x=x, centred=centred, epsilon=root.epsilon, **affine)


def _trace_quotient(last: ir.Node) -> Match | None:
    for numerator, other in operand_pairs(last):
        roots = _factors(other) if last.op_type == "Mul" else [(root_of(other), None)]
        for root, scale in roots:
            if root is None:
                continue
            above = centring(numerator) if root.spread.centred else []
            source = operand(above[0]) if above else numerator
            if source is root.spread.x and bool(above) == root.spread.centred:
                return _matched([last, *above], root, scale=scale)
    return None


def _offsets(
    value: ir.Value,
) -> Iterator[tuple[list[ir.Node], ir.Value, ir.Value, ir.Value | None]]:
    """For bias - mean * factor: its nodes, the mean, the factor, and the bias if there is one."""
    node = made_by(value, "Add", "Mul", "Sub")
    if node is None:
        return
    if node.op_type == "Sub":
        product = made_by(node.inputs[1], "Mul")
        for mean, factor in operand_pairs(product):
            yield [node, *filter(None, [product])], mean, factor, operand(node)
        return
    for first, second in operand_pairs(node):
        if node.op_type == "Mul" and (negation := made_by(first, "Neg")):
            yield [node, negation], operand(negation), second, None
        elif node.op_type == "Add" and made_by(first, "Mul"):
            for nodes, mean, factor, _ in _offsets(first):
                yield [node, *nodes], mean, factor, second


def _trace_sum(last: ir.Node) -> Match | None:
    """x * factor + (bias - mean * factor), as TensorFlow has it."""
    for scaled, offset in operand_pairs(last):
        product = made_by(scaled, "Mul")
        for nodes, mean, factor, bias in _offsets(offset) if product else ():
            average = made_by(mean, *MEANS)
            if not product or not average or {*product.inputs} != {operand(average), factor}:
                continue
            for root, scale in _factors(factor):
                if root.spread.centred and root.spread.x is operand(average):
                    return _matched([last, product, *nodes, average], root, scale=scale, bias=bias)
    return None


def _trace(last: ir.Node) -> Match | None:
    return _trace_sum(last) if last.op_type == "Add" else _trace_quotient(last)


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    x = match["x"]
    axis = first_axis(match.nodes, rank_of(x))
    if is_fixed(x) or "float" not in (dtype_name(x) or ""):
        raise Unrelated("there is no kernel for it, or nothing to run")
    rank = rank_of(x) or -axis
    for value in (value for node in match.nodes for value in node.inputs):
        if value is not None and value.dtype == x.dtype and scalar(value) is not None:
            fixed_scalar(value, rank)
    epsilon = fixed_scalar(added, rank) if (added := match.get("epsilon")) else 0.0
    if float(np.float32(epsilon)) != epsilon:
        raise Refusal("its epsilon has more digits than an attribute holds")
    op_type = "LayerNormalization" if match.bindings["centred"] else "RMSNormalization"
    [result] = g.node(op_type, x, domain=DOMAIN, axis=axis, epsilon=epsilon)
    # `norm_affine` takes these in turn, if they fit.
    result = g.Mul(result, scale) if (scale := match.get("scale")) else result
    return g.Add(result, bias) if (bias := match.get("bias")) else result


def _trace_simplified(node: ir.Node) -> Match | None:
    """ONNX Runtime's older name for RMSNormalization, which it keeps in the standard domain."""
    usual = not node.domain and len(node.inputs) == 2 and all(node.inputs)
    return traced([node]) if usual and not any(map(is_used, node.outputs[1:])) else None


def _rewrite_simplified(g: Emitter, match: Match) -> ir.Value:
    [node] = match.nodes
    axis, epsilon = node.attributes.get_int("axis", -1), node.attributes.get_float("epsilon", 1e-5)
    if reason := why_not_a_row(operand(node, 1), operand(node), axis):
        raise Refusal(reason)
    return g.RMSNormalization(*node.inputs, domain=DOMAIN, axis=axis, epsilon=epsilon)


_SIMPLIFIED = ("SimplifiedLayerNormalization",)
SPELLED_OUT = Fusion(
    "norm",
    Search(("Add", "Div", "Mul"), _trace, needs=MEANS),
    _rewrite,
    lowering=True,
    explained=("Sqrt",),
)
SIMPLIFIED = Fusion(
    "simplified_norm",
    Search(_SIMPLIFIED, _trace_simplified, needs=_SIMPLIFIED),
    _rewrite_simplified,
    lowering=True,
    explained=_SIMPLIFIED,
)
