"""Ends a region where the model's own last nodes must see every token."""

from collections.abc import Iterable

import onnx_ir as ir

from opwright.graph.padding.pooling import Pooling, hidden_by, pooling_of
from opwright.graph.padding.region import NoRegion, Region, fed_inputs
from opwright.graph.shapes.contents import RESHAPING
from opwright.registry.values import operand

_Use = tuple[ir.Node, int]


def settle_exits(region: Region) -> dict[_Use, Pooling | None]:
    """Each use of the region from outside, with the tokens that it reads if that is not all.

    A token that is left out comes back as zero. So a node that masks it, as with -inf before a
    maximum, must run after that, and is taken out of the region.
    """
    hidden: dict[_Use, Pooling] = {}
    while True:
        exits = {use: hidden.get(use) or pooling_of(*use, region) for use in region.exits}
        read_whole = [operand(*use) for use, pooling in exits.items() if pooling is None]
        if not (tail := _tail_before(read_whole, region)):
            break
        hidden.update(hidden_by(tail[0], region))
        region.remove(tail)
    for value in (*region.outputs, *read_whole):
        if region.axes[value] == 0:
            raise NoRegion(f"{value.name!r} is read with its batch and length as one axis")
    return exits


def _tail_before(values: Iterable[ir.Value], region: Region) -> list[ir.Node]:
    """A node that masks or merges the tokens of one of these, and all that follow it."""
    for first in filter(None, (_last_to_mask_or_merge(value, region) for value in values)):
        tail, made = [first], set(first.outputs)
        for node in region.nodes:
            if not made.isdisjoint(node.inputs):
                tail.append(node)
                made.update(node.outputs)
        if set(tail).isdisjoint(region.attentions):
            return tail
    return []


def _last_to_mask_or_merge(value: ir.Value, region: Region) -> ir.Node | None:
    """Of the nodes between this value and the attention before it."""
    leading, is_merged = {value}, region.axes[value] == 0
    for node in reversed(region.nodes):
        if leading.isdisjoint(node.outputs):
            continue
        if node in region.attentions:
            break
        merges = is_merged and node.op_type in RESHAPING and region.axes[operand(node)] != 0
        if merges or _may_mask(node, region):
            return node
        leading.update(filter(None, node.inputs))
    return None


def _may_mask(node: ir.Node, region: Region) -> bool:
    """Does it read something for each token that comes from the inputs, and not from the region?"""
    local, shape_of = region.nodes[node], region.locality.shape
    rank = len(shape_of(node.outputs[0]) or ())
    for value in (operand(node, index) for index in local.packed):
        aligned = (*[1] * rank, *(shape_of(value) or ()))[-rank:]
        if aligned[local.axis] != 1 and fed_inputs([value]):
            return True
    return False
