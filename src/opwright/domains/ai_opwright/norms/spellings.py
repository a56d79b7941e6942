"""Finds the norms that older opsets spell out."""

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.norms.coverage import why_not_a_row
from opwright.registry.backends import DOMAIN
from opwright.registry.values import dtype_name, is_used, made_by, operand, rank_of
from opwright.rewrite.constants import axes_of, is_fixed, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated, fixed_scalar
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _root_of(last: ir.Node, divisor: ir.Value) -> list[ir.Node]:
    """The nodes by which ``last`` divides by a square root, of which the final one takes it."""
    if last.op_type == "Div":
        return [root] if (root := made_by(divisor, "Sqrt")) else []
    inverse = made_by(divisor, "Reciprocal", "Div", "Pow")
    if inverse is None:
        return []
    if inverse.op_type == "Pow":
        return [inverse] if scalar(inverse.inputs[1]) == -0.5 else []
    if inverse.op_type == "Div" and scalar(inverse.inputs[0]) != 1:
        return []
    return [inverse, root] if (root := made_by(inverse.inputs[-1], "Sqrt")) else []


def _square(value: ir.Value | None) -> ir.Node | None:
    node = made_by(value, "Mul", "Pow")
    if node is None:
        return None
    first, second = node.inputs
    return node if (first is second if node.op_type == "Mul" else scalar(second) == 2) else None


def _centring(value: ir.Value) -> list[ir.Node]:
    difference = made_by(value, "Sub")
    mean = difference and made_by(difference.inputs[1], "ReduceMean")
    return (
        [difference, mean] if difference and mean and operand(mean) is operand(difference) else []
    )


def _trace(last: ir.Node) -> Match | None:
    for numerator, divisor in operand_pairs(last):
        root = _root_of(last, divisor)
        shift = made_by(root[-1].inputs[0], "Add") if root else None
        for mean_square, epsilon in operand_pairs(shift):
            variance = made_by(mean_square, "ReduceMean")
            if not shift or not variance or not (square := _square(variance.inputs[0])):
                continue
            above, below = _centring(numerator), _centring(operand(square))
            nodes = [last, *root, shift, variance, square]
            if above and below and operand(above[0]) is operand(below[0]):
                return traced([*nodes, *above, *below], x=operand(above[0]), epsilon=epsilon)
            if numerator is operand(square):
                return traced(nodes, x=numerator, epsilon=epsilon)
    return None


def _first_axis(match: Match) -> int:
    rank, found = rank_of(match["x"]), set()
    for mean in (node for node in match.nodes if node.op_type == "ReduceMean"):
        axes = sorted(a - rank if rank and a >= 0 else a for a in axes_of(mean) or ())
        if not axes or axes != list(range(-len(axes), 0)):
            raise Refusal("the mean is not known to be over the last axes")
        if not mean.attributes.get_int("keepdims", 1):
            raise Refusal("the mean drops its axes")
        found.add(axes[0])
    if len(found) > 1:
        raise Refusal("the mean and the variance are over different axes")
    return found.pop()


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    x, axis = match["x"], _first_axis(match)
    if is_fixed(x) or "float" not in (dtype_name(x) or ""):
        raise Unrelated("there is no kernel for it, or nothing to run")
    rank = rank_of(x) or -axis
    for value in (value for node in match.nodes for value in node.inputs):
        if value is not None and value.dtype == x.dtype and scalar(value) is not None:
            fixed_scalar(value, rank)
    epsilon = fixed_scalar(match["epsilon"], rank)
    if float(np.float32(epsilon)) != epsilon:
        raise Refusal("its epsilon has more digits than an attribute holds")
    op_type = "LayerNormalization" if match.has("Sub") else "RMSNormalization"
    return g.node(op_type, x, domain=DOMAIN, axis=axis, epsilon=epsilon)[0]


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
    Search(("Div", "Mul"), _trace, needs=("ReduceMean",)),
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
