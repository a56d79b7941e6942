"""Recognises the readers that take only some tokens: at an end, by a weight, or by an index."""

from dataclasses import dataclass

import onnx_ir as ir

from opwright.graph.padding.region import Region
from opwright.graph.shapes.contents import RESHAPING
from opwright.graph.shapes.rules import ENDLESS
from opwright.registry.values import input_of, made_by, only_reader, operand, rank_of, reads
from opwright.rewrite.constants import axes_of, constant, scalar


@dataclass(frozen=True)
class Pooling:
    """With no weights and no gather, only the first or the last token is read."""

    weights: ir.Value | None = None
    """Broadcasts to the rank. Tokens at which it is all zero, or false, are not read."""
    axis: int = 1
    rank: int = 3
    inverted: bool = False
    last: bool = False
    gather: ir.Node | None = None
    """Reads the tokens that its indices name. A plain Gather counts through the whole batch."""


def pooling_of(reader: ir.Node, index: int, region: Region) -> Pooling | None:
    value = operand(reader, index)
    axis, rank = region.axes[value], len(region.locality.shape(value) or ())
    if reader.domain or reader.graph is not value.graph or axis == 0:
        return None
    if reader.op_type == "MatMul" and (index, axis, rank) == (1, 1, 3):
        weights = operand(reader)
        usable = rank_of(weights) == 3 and not _depends_on(weights, region)
        return Pooling(weights, axis=2) if usable else None
    if index != 0:
        return None
    if (end := end_taken(reader, axis, rank)) is not None:
        return Pooling(last=end == -1)
    if reader.op_type in ("ReduceSum", "ReduceMean") and axes_of(reader) is not None:
        return _weighted(value, axis, rank, region)
    gather = _gather_of_tokens(reader, rank, region) if axis == 1 else None
    return (
        Pooling(gather=gather) if gather and not _depends_on(operand(gather, 1), region) else None
    )


def _gather_of_tokens(reader: ir.Node, rank: int, region: Region) -> ir.Node | None:
    """The three ways in which exporters write h[arange(batch), places]."""
    if reader.op_type == "GatherElements":
        return reader if reader.attributes.get_int("axis", 0) % rank == 1 else None
    if reader.op_type == "GatherND":
        by_pairs = (region.locality.shape(reader.inputs[1]) or ())[-1:] == (2,)
        return reader if by_pairs and not reader.attributes.get_int("batch_dims", 0) else None
    merged = reader.outputs[0]
    if reader.op_type not in RESHAPING or not region.locality.holds_tokens(merged, 0):
        return None
    gather = only_reader(merged, "Gather")
    takes_rows = gather and operand(gather) is merged and not gather.attributes.get_int("axis")
    return gather if takes_rows else None


def hidden_by(node: ir.Node, region: Region) -> dict[tuple[ir.Node, int], Pooling]:
    """What a Mul or Where of the region reads of its inputs, if the mask comes from outside."""
    axis, rank = region.nodes[node].axis, len(region.locality.shape(node.outputs[0]) or ())
    inside = [index for index, value in enumerate(node.inputs) if value in region.axes]
    if node.op_type == "Mul" and len(inside) == 1:
        return {(node, inside[0]): Pooling(operand(node, 1 - inside[0]), axis, rank)}
    if node.op_type == "Where" and 0 not in inside:
        return {(node, i): Pooling(operand(node), axis, rank, inverted=i == 2) for i in inside}
    return {}


def end_taken(node: ir.Node, axis: int, rank: int) -> int | None:
    """0 if the node reads only its input's first place on that axis, and -1 for the last."""
    if node.op_identifier() == ("", "Gather", ""):
        indices = constant(node.inputs[1])
        if indices is None or node.attributes.get_int("axis", 0) % rank != axis:
            return None
        return next((end for end in (0, -1) if (indices == end).all()), None)
    if node.op_identifier() != ("", "Slice", ""):
        return None
    starts, ends, axes, steps = (constant(input_of(node, index)) for index in (1, 2, 3, 4))
    if starts is None or ends is None or axes is None or (input_of(node, 4) and steps is None):
        return None
    if steps is not None and not (steps > 0).all():
        return None
    for along, start, end in zip(axes.flat, starts.flat, ends.flat, strict=False):
        if along % rank == axis and ((start, end) == (0, 1) or (start == -1 and end >= ENDLESS)):
            return int(start)
    return None


def _weighted(value: ir.Value, axis: int, rank: int, region: Region) -> Pooling | None:
    """The value is zero wherever the weight is, and so is a token that was left out."""
    while (cast := made_by(value, "Cast")) and operand(cast) in region.axes:
        value = operand(cast)
    if product := made_by(value, "Mul"):
        weights = [v for v in filter(None, product.inputs) if v not in region.axes]
        return Pooling(weights[0], axis, rank) if weights else None
    if (choice := made_by(value, "Where")) and operand(choice) not in region.axes:
        for index in (1, 2):
            if scalar(choice.inputs[index]) == 0:
                return Pooling(operand(choice), axis, rank, inverted=index == 1)
    return None


def _depends_on(value: ir.Value, region: Region) -> bool:
    seen, pending = set(), [value]
    while pending:
        if (value := pending.pop()) in region.axes:
            return True
        if value not in seen and (node := value.producer()):
            seen.add(value)
            pending += reads(node)
    return False
