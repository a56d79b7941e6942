"""Makes the products that project one input to queries, keys and values into one."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.common import around_attention
from opwright.domains.ai_opwright.attention.layout import Layout
from opwright.domains.ai_opwright.fused_products.columns import Columns, columns_of, inputs_for
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, is_private, made_by, operand
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match
from opwright.rewrite.patterns import traced


class _Projection(NamedTuple):
    slot: int
    """Of the attention's input."""
    rotation: ir.Node | None
    """The Rotate that lies between."""
    layout: Layout
    columns: Columns


def _projection(attention: ir.Node, index: int) -> _Projection | None:
    value, layout = operand(attention, index), Layout.of(attribute_values(attention), "qkv"[index])
    rotation = made_by(value, "Rotate", domain=DOMAIN) if is_private(value) else None
    if rotation:
        value, layout = operand(rotation), Layout.of(attribute_values(rotation), "x")
    if not layout.is_wide or layout.size or layout.start or not is_private(value):
        return None
    columns = columns_of(value)
    if columns is None or columns.node.graph is not attention.graph or columns.width % layout.heads:
        return None
    return _Projection(index, rotation, layout, columns)


def _trace(node: ir.Node) -> Match | None:
    groups: dict[Hashable, list[_Projection]] = {}
    for found in filter(None, (_projection(node, index) for index in range(3))):
        groups.setdefault(found.columns.shared, []).append(found)
    parts = max(groups.values(), key=len, default=[])
    nodes = (n for part in parts for n in (part.rotation, part.columns.node) if n)
    return traced([node, *nodes], parts=parts) if len(parts) > 1 else None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    node, parts = match.nodes[0], match.bindings["parts"]
    first, joined = parts[0].columns.node, inputs_for(g, [part.columns for part in parts])
    [product] = g.node(first.op_type, *joined, domain=DOMAIN, **attribute_values(first))
    inputs, attributes, start = list(node.inputs), attribute_values(node), 0
    for slot, rotation, layout, columns in parts:
        moved = replace(layout, size=columns.width // layout.heads, start=start)
        start += columns.width
        if rotation:
            tables = rotation.inputs[1:]
            inputs[slot] = g.Rotate(product, *tables, domain=DOMAIN, **moved.attributes("x"))
            g.successors[g.nodes[-1]] = rotation
        else:
            inputs[slot] = product
            attributes |= moved.attributes("qkv"[slot])
    return g.Attention(*inputs, domain=DOMAIN, **attributes)


FUSION = around_attention("attention_projections", _trace, _rewrite)
