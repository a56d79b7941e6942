"""Makes the products that project one input to queries, keys and values into one."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.common import BIAS, MASK, around_attention
from opwright.domains.ai_opwright.fused_products.columns import Columns, columns_of, inputs_for
from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    attribute_values,
    input_of,
    is_private,
    made_by,
    operand,
    with_inputs,
)
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match
from opwright.rewrite.heads_layout import Layout
from opwright.rewrite.patterns import traced

_IN_RELATIVE_SCORES = {0: 0, 1: 3}
"""Where that node takes the queries and the keys."""


class _Projection(NamedTuple):
    slot: int
    """Of the attention's input."""
    rotation: ir.Node | None
    """The Rotate that lies between."""
    layout: Layout
    columns: Columns


def _relative_scores(attention: ir.Node) -> ir.Node | None:
    """Those that are its own bias, and read its own queries and keys."""
    bias = input_of(attention, BIAS) or input_of(attention, MASK)
    node = made_by(bias, "RelativeScores", domain=DOMAIN)
    if not bias or not node or not is_private(bias):
        return None
    own, theirs = attribute_values(attention), attribute_values(node)
    alike = (
        (operand(node, at), Layout.of(theirs, "qk"[slot]))
        == (operand(attention, slot), Layout.of(own, "qk"[slot]))
        for slot, at in _IN_RELATIVE_SCORES.items()
        if input_of(node, at)
    )
    return node if all(alike) else None


def _projection(attention: ir.Node, index: int, relative: ir.Node | None) -> _Projection | None:
    value, layout = operand(attention, index), Layout.of(attribute_values(attention), "qkv"[index])
    rotation = made_by(value, "Rotate", domain=DOMAIN) if is_private(value) else None
    if rotation:
        value, layout = operand(rotation), Layout.of(attribute_values(rotation), "x")
    readers = [use for use in value.uses() if use != (relative, _IN_RELATIVE_SCORES.get(index))]
    if not layout.is_wide or layout.is_cut:
        return None
    if len(readers) > 1 or value.is_graph_output():
        return None
    columns = columns_of(value)
    if columns is None or columns.node.graph is not attention.graph or columns.width % layout.heads:
        return None
    return _Projection(index, rotation, layout, columns)


def _trace(node: ir.Node) -> Match | None:
    groups: dict[Hashable, list[_Projection]] = {}
    relative = _relative_scores(node)
    for found in filter(None, (_projection(node, index, relative) for index in range(3))):
        groups.setdefault(found.columns.shared, []).append(found)
    parts = max(groups.values(), key=len, default=[])
    nodes = (n for part in parts for n in (part.rotation, part.columns.node) if n)
    if len(parts) < 2:
        return None
    return traced([node, *filter(None, [relative]), *nodes], parts=parts, relative=relative)


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    node, parts = match.nodes[0], match.bindings["parts"]
    first, joined = parts[0].columns.node, inputs_for(g, [part.columns for part in parts])
    [product] = g.node(first.op_type, *joined, domain=DOMAIN, **attribute_values(first))
    inputs, attributes, start = list(node.inputs), attribute_values(node), 0
    for slot, rotation, layout, columns in parts:
        moved = replace(layout, size=columns.width // layout.heads, start=start)
        start += columns.width
        if rotation:
            own = attribute_values(rotation) | moved.attributes("x")
            inputs[slot] = g.Rotate(product, *rotation.inputs[1:], domain=DOMAIN, **own)
            g.successors[g.nodes[-1]] = rotation
        else:
            inputs[slot] = product
            attributes |= moved.attributes("qkv"[slot])
    if relative := match.bindings["relative"]:
        sides = {
            at: inputs[slot] for slot, at in _IN_RELATIVE_SCORES.items() if input_of(relative, at)
        }
        layouts = {k: v for k, v in attributes.items() if k.startswith(("q_", "k_"))}
        inputs[inputs.index(relative.outputs[0])] = g.RelativeScores(
            *with_inputs(relative, sides), domain=DOMAIN, **attribute_values(relative) | layouts
        )
        g.successors[g.nodes[-1]] = relative
    return g.Attention(*inputs, domain=DOMAIN, **attributes)


# It comes last, since the others leave fewer readers of the projections.
FUSION = replace(around_attention("attention_projections", _trace, _rewrite), last_resort=True)
