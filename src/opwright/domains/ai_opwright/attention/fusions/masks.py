"""Gives attention its masks at their smallest, since it broadcasts them as it reads."""

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.common import (
    BIAS,
    KEEP,
    MASK,
    MASKS,
    around_attention,
)
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, shape_of
from opwright.rewrite.broadcasts import is_expanded, unexpanded
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match
from opwright.rewrite.patterns import operand_pairs, traced


def _bias_and_mask(node: ir.Node) -> tuple[ir.Value, ir.Value] | None:
    """The parts of a sum that has a plane for each head only because one of them does."""
    if input_of(node, BIAS) or input_of(node, KEEP):
        return None
    for bias, mask in operand_pairs(made_by(input_of(node, MASK), "Add")):
        shapes = shape_of(bias), shape_of(mask)
        heads = [None if shape is None else (1, 1, 1, *shape)[-3] for shape in shapes]
        if heads[0] not in (None, 1) and heads[1] == 1:
            return bias, mask
    return None


def _trace(node: ir.Node) -> Match | None:
    if parts := _bias_and_mask(node):
        return traced([node], masks=(parts[0], None, parts[1]))
    masks = [input_of(node, index) for index in MASKS]
    # An Expand may be all that gives a mask the size to which it widens the scores.
    shrinks = not node.attributes.get_int("widens", 0) and any(map(is_expanded, masks))
    return traced([node], masks=masks, shrinks=True) if shrinks else None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    [node], masks = match.nodes, match.bindings["masks"]
    if "shrinks" in match.bindings:
        masks = [mask and unexpanded(g, mask) for mask in masks]
    inputs = *node.inputs[:BIAS], *masks, *node.inputs[MASK + 1 :]
    return g.Attention(*inputs, domain=DOMAIN, **attribute_values(node))


FUSION = around_attention("attention_masks", _trace, _rewrite)
