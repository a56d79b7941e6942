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
_HEADS_INPUT = {"Rotate": 0, "AppendHeads": 1}


class _Projection(NamedTuple):
    slot: int
    """Of the attention's input."""
    between: tuple[ir.Node, ...]
    """A Rotate, an AppendHeads or both, from the product on. The first reads its heads."""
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


def _is_own_cache(node: ir.Node, attention: ir.Node) -> bool:
    is_near = node.op_type == "AppendHeads" and node.graph is attention.graph
    return is_near and attention.inputs.count(node.outputs[0]) == 1


def _projection(attention: ir.Node, index: int, relative: ir.Node | None) -> _Projection | None:
    value, layout = operand(attention, index), Layout.of(attribute_values(attention), "qkv"[index])
    between: tuple[ir.Node, ...] = ()
    for op_type in ("AppendHeads", "Rotate"):
        node = made_by(value, op_type, domain=DOMAIN)
        # A cache is an output, and is made anew along with the attention.
        if node and (is_private(value) or _is_own_cache(node, attention)):
            value, between = operand(node, _HEADS_INPUT[op_type]), (node, *between)
            layout = Layout.of(attribute_values(node), "x")
    readers = [use for use in value.uses() if use != (relative, _IN_RELATIVE_SCORES.get(index))]
    if not layout.is_wide or layout.is_cut:
        return None
    if len(readers) > 1 or value.is_graph_output():
        return None
    columns = columns_of(value)
    if columns is None or columns.node.graph is not attention.graph or columns.width % layout.heads:
        return None
    return _Projection(index, between, layout, columns)


def _trace(node: ir.Node) -> Match | None:
    groups: dict[Hashable, list[_Projection]] = {}
    relative = _relative_scores(node)
    for found in filter(None, (_projection(node, index, relative) for index in range(3))):
        groups.setdefault(found.columns.shared, []).append(found)
    parts = max(groups.values(), key=len, default=[])
    if len(parts) < 2:
        return None
    nodes = [n for part in parts for n in (*part.between[::-1], part.columns.node)]
    caches = (n.outputs[0] for n in nodes if n.op_type == "AppendHeads")
    return traced(
        [node, *filter(None, [relative]), *nodes], *caches, parts=parts, relative=relative
    )


def _rewrite(g: Emitter, match: Match) -> list[ir.Value]:
    node, parts = match.nodes[0], match.bindings["parts"]
    first, joined = parts[0].columns.node, inputs_for(g, [part.columns for part in parts])
    [product] = g.node(first.op_type, *joined, domain=DOMAIN, **attribute_values(first))
    inputs, attributes, start = list(node.inputs), attribute_values(node), 0
    caches = []
    for slot, between, layout, columns in parts:
        moved = replace(layout, size=columns.width // layout.heads, start=start)
        start += columns.width
        inputs[slot] = product
        for old in between:
            own = attribute_values(old) | (moved.attributes("x") if old is between[0] else {})
            given = with_inputs(old, {_HEADS_INPUT[old.op_type]: inputs[slot]})
            [heads] = g.node(old.op_type, *given, domain=DOMAIN, **own)
            inputs[slot], g.successors[g.nodes[-1]] = heads, old
            caches += [heads] * (old.op_type == "AppendHeads")
        if not between:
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
    return [g.Attention(*inputs, domain=DOMAIN, **attributes), *caches]


# It comes last, since the others leave fewer readers of the projections.
FUSION = replace(around_attention("attention_projections", _trace, _rewrite), last_resort=True)
