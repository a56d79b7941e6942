"""Where only the first or the last token is read, takes it as early as the graph allows.

A classifier's last block then runs its feed-forward layer on one token of each sequence.
"""

from typing import Any, NamedTuple

import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.padding.locality import PRODUCTS, Locality
from opwright.graph.padding.pooling import end_taken
from opwright.graph.precision.int8 import quantising_products
from opwright.graph.shapes import Inference, annotating
from opwright.graph.shapes.contents import RESHAPING
from opwright.graph.shapes.facts import DECLARED
from opwright.registry.values import made_by, operand
from opwright.rewrite.emitter import Emitter

_LEFT_WHOLE = {*RESHAPING, "Attention", "RelativeScores", "Rotate", "Transpose"}


class _End(NamedTuple):
    axis: int
    """Counted from the last, so that it holds for an operand of lower rank too."""
    place: int
    """0 or -1."""


_Use = tuple[ir.Node, int]


def take_ends_early(model: ir.Model, inference: Inference) -> list[str]:
    """Returns the notes."""
    opset = edit.new_emitter(model).opset
    nodes, uses = _narrowed(model, inference, opset)
    products = sum(node.op_type in PRODUCTS for node in nodes)
    if not products:
        return []
    g = Emitter(opset, annotating(opset))
    taken: dict[tuple[ir.Value, _End], ir.Value] = {}
    for (node, index), end in uses.items():
        value = operand(node, index)
        if value.producer() in nodes or _is_taken(value, end, inference):
            continue
        if (value, end) not in taken:
            stop = 1 if end.place == 0 else 2**63 - 1
            taken[value, end] = g.slice(value, end.place, stop, _rank(value, inference) + end.axis)
        node.replace_input_with(index, taken[value, end])
    for node, end in nodes.items():
        for value in node.outputs:
            value.meta.pop(DECLARED, None)
            if value.shape is not None:
                dims: list[Any] = list(value.shape)
                length = dims[end.axis]
                dims[end.axis] = min(length, 1) if isinstance(length, int) else None
                value.shape = ir.Shape(dims)
    edit.add_glue(model, g, "padding")
    which = " or ".join(sorted({("first", "last")[end.place] for end in nodes.values()}))
    counted = "1 product runs" if products == 1 else f"{products} products run"
    return [f"{counted} on the {which} token alone, since no other is read."]


def _narrowed(
    model: ir.Model, inference: Inference, opset: int
) -> tuple[dict[ir.Node, _End], dict[_Use, _End]]:
    """The nodes that can run on one token, and those of their inputs that vary by token."""
    nodes: dict[ir.Node, _End] = {}
    uses: dict[_Use, _End] = {}
    ranged = set(quantising_products(model))  # every token counts towards their ranges
    for node in reversed(model.graph):
        if node.op_type in _LEFT_WHOLE or node in ranged:
            continue
        ends = {
            uses.get(use) or _end_read(*use, inference)
            for value in node.outputs
            for use in value.uses()
        }
        end = ends.pop() if len(ends) == 1 else None
        if end is None or any(value.is_graph_output() for value in node.outputs):
            continue
        if varying := _varying_inputs(node, end, inference, opset):
            nodes[node] = end
            uses.update(((node, index), end) for index in varying)
    return nodes, uses


def _rank(value: ir.Value | None, inference: Inference) -> int:
    return len(inference.fact(value).shape or ())


def _end_read(reader: ir.Node, index: int, inference: Inference) -> _End | None:
    value = operand(reader, index)
    if index != 0 or reader.graph is not value.graph:
        return None
    rank = _rank(value, inference)
    found = end_taken(reader, 1, rank) if rank > 2 else None
    return None if found is None else _End(1 - rank, found)


def _varying_inputs(node: ir.Node, end: _End, inference: Inference, opset: int) -> list[int]:
    """Empty unless the node computes each token from that token alone."""
    shape = inference.fact(node.outputs[0]).shape
    if shape is None or len(shape) + end.axis != 1 or shape[1] == 1:
        return []
    locality = Locality(inference, shape[0], shape[1], opset)
    whole = {
        value: 1
        for value in filter(None, node.inputs)
        if _rank(value, inference) == len(shape) and locality.holds_tokens(value, 1)
    }
    local = locality.of(node, whole)
    if local is None or local.axis != 1:
        return []
    return [i for i, value in enumerate(node.inputs) if value in whole or i in local.packed]


def _is_taken(value: ir.Value, end: _End, inference: Inference) -> bool:
    """As it is in a model that has been optimised before."""
    source = made_by(value, "Slice")
    rank = _rank(value, inference)
    return source is not None and end_taken(source, rank + end.axis, rank) == end.place
