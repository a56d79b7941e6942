"""Lets attention write its heads where the Transposes and Reshapes after it would put them."""

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal
from opwright.domains.ai_opwright.attention.fusions.common import NEEDS
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, made_by, only_reader, operand, shape_of
from opwright.rewrite.constants import keeps_leading_axes
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.heads_layout import HEADS
from opwright.rewrite.patterns import Search, permutation, traced


def _axes_after(view: ir.Node, source: ir.Value, axes: str) -> str | None:
    if view.op_type == "Transpose":
        order = permutation(view)
        keeps_rows = len(order) == len(axes) and order[-1] == len(axes) - 1
        return "".join(axes[axis] for axis in order) if keeps_rows else None
    before, after = shape_of(source) or (), shape_of(view.outputs[0]) or ()
    if len(before) != len(axes) or 0 in before:
        return None
    # One size alone follows from the total.
    if len(before) == len(after) and sum(map(are_equal, before, after)) >= len(after) - 1:
        return axes
    of_one = axes == HEADS and before[0] == 1
    if of_one and len(after) == 3 and all(map(are_equal, before[1:], after)):
        return axes[1:]
    if not axes.endswith("hd") or not after or operand(view) is not source:
        return None
    heads, size = before[-2:]
    if not isinstance(heads, int) or not isinstance(size, int) or after[-1] != heads * size:
        return None
    if axes == "lhd" and len(after) == 3 and after[0] == 1 and after[-1]:
        return "blw"
    fits = len(after) == len(axes) - 1 and keeps_leading_axes(view, len(axes) - 2)
    return axes[:-2] + "w" if fits else None


def _trace(view: ir.Node) -> Match | None:
    merge = made_by(operand(view), "Reshape") if view.op_type == "Reshape" else None
    source = operand(merge or view)
    attention = None if view.domain else made_by(source, "Attention", domain=DOMAIN)
    axes = attention and _axes_after(view, source, attention.attributes.get_string("y_axes", HEADS))
    if not attention or not axes:
        return None
    nodes = [view, *([merge] if merge else []), attention]
    # Taking the next view with this one saves a rewrite.
    following = only_reader(view.outputs[0], "Reshape")
    if following and (merged := _axes_after(following, view.outputs[0], axes)):
        return traced([following, *nodes], axes=merged)
    return traced(nodes, axes=axes)


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    attention = match.node("Attention")
    attributes = {**attribute_values(attention), "y_axes": match.bindings["axes"]}
    return g.Attention(*attention.inputs, domain=DOMAIN, **attributes)


FUSION = Fusion(
    "attention_result", Search(("Reshape", "Transpose"), _trace, NEEDS), _rewrite, lowering=True
)
