"""Puts the batch first where a model has the length first, as PyTorch's MultiheadAttention does.

Padding is only left out of tensors whose first axis is the batch.
"""

from collections.abc import Container

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.padding.locality import Local, Locality
from opwright.graph.padding.packing import retarget, with_rank
from opwright.graph.padding.region import attentions_of, fed_inputs, masks_of
from opwright.graph.shapes import Inference, annotating
from opwright.graph.shapes.contents import RESHAPING
from opwright.graph.shapes.facts import DECLARED
from opwright.registry.values import made_by, operand, rank_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.patterns import permutation

_AXES = ("q_axes", "k_axes", "v_axes", "y_axes")


def put_batch_first(model: ir.Model, inference: Inference) -> bool:
    """False if the model stays as it is."""
    attentions = attentions_of(model)
    letters = (node.attributes.get_string(name, "") for node in attentions for name in _AXES)
    if not all(axes.startswith("lb") for axes in letters):
        return False
    shape = inference.fact(operand(attentions[0])).shape
    if shape is None or not fed_inputs(mask for node in attentions for mask in masks_of(node)):
        return False
    # A node that works token by token does so whichever axis is called the batch.
    locality = Locality(inference, shape[0], shape[1], edit.new_emitter(model).opset)
    nodes = _by_token(model.graph, attentions, locality)
    merged = (value for node in nodes if nodes[node].axis == 0 for value in node.outputs)
    if not nodes.keys() >= {*attentions} or any(
        value.is_graph_output() or not nodes.keys() >= {*value.consumers()} for value in merged
    ):
        return False
    _turn(model, nodes, locality)
    for node in attentions:
        for name in _AXES:
            node.attributes[name] = ir.AttrString(name, "bl" + node.attributes[name].value[2:])
    return True


def _by_token(
    graph: ir.Graph, attentions: list[ir.Node], locality: Locality
) -> dict[ir.Node, Local]:
    nodes: dict[ir.Node, Local] = {}
    axes: dict[ir.Value, int] = {}
    for node in graph:
        if node in attentions:
            inside = {i: axes[v] for i, v in enumerate(node.inputs) if v is not None and v in axes}
            fits = inside == {0: 1, 1: 1, 2: 1}
            local = Local(1) if fits and locality.holds_tokens(node.outputs[0], 1) else None
        else:
            local = locality.of(node, axes) or locality.as_a_start(node, axes)
        if local and local.axis <= 1 and node.op_type not in ("RelativeScores", "Rotate"):
            nodes[node] = local
            axes.update((value, local.axis) for value in node.outputs if value.name != "")
    return nodes


def _turn(model: ir.Model, nodes: dict[ir.Node, Local], locality: Locality) -> None:
    opset = edit.new_emitter(model).opset
    g = Emitter(opset, annotating(opset))
    start = operand(next(iter(nodes)))
    sizes = [
        g.constant([size], "int64") if isinstance(size, int) else g.dim(start, axis)
        for axis, size in ((1, locality.length), (0, locality.batch))
    ]
    for node, local in nodes.items():
        shape = locality.shape(node.outputs[0]) or ()
        rank = len(shape)
        for index in local.packed:
            whole = with_rank(g, operand(node, index), rank)
            node.replace_input_with(index, _turned(g, whole, rank))
        if node.op_type in RESHAPING:
            leading = sizes if local.axis else [g.constant([-1], "int64")]
            others = g.constant(np.array(shape[len(leading) :], "int64"))
            retarget(node, g.Concat(*leading, others, axis=0))
            if opset >= 14:
                node.attributes["allowzero"] = ir.AttrInt64("allowzero", 1)
        for value in node.outputs if local.axis else ():
            if value.name != "":
                _turn_back(g, value, rank, nodes)
    edit.add_glue(model, g, "padding")
    for turn in (node for node in g.nodes if node.op_type == "Transpose"):
        for node in (*turn.outputs[0].consumers(), turn):
            _drop_if_undoing(node)


def _turned(g: Emitter, value: ir.Value, rank: int) -> ir.Value:
    return g.Transpose(value, perm=[1, 0, *range(2, rank)])


def _turn_back(g: Emitter, value: ir.Value, rank: int, nodes: Container[ir.Node]) -> None:
    """For the readers of a value that now has the batch first."""
    outside = [use for use in value.uses() if use.node not in nodes]
    before = _turned(g, value, rank)
    before.name, before.shape = f"{value.name}/length_first", value.shape
    for reader, index in outside:
        if index == 0 and _takes_one_place(reader):
            reader.attributes["axis"] = ir.AttrInt64("axis", 1)
        else:
            reader.replace_input_with(index, before)
    edit.replace_output(value, before)
    value.meta.pop(DECLARED, None)
    value.shape = None


def _takes_one_place(node: ir.Node) -> bool:
    """As `tokens[0]` does. Left on the turned value, it shows that no other token is read."""
    is_gather = node.op_identifier() == ("", "Gather", "") and not node.attributes.get_int("axis")
    return is_gather and rank_of(node.inputs[1]) == 0


def _drop_if_undoing(node: ir.Node) -> None:
    if node.graph is None or node.op_identifier() != ("", "Transpose", ""):
        return
    earlier = made_by(operand(node), "Transpose")
    if earlier and permutation(earlier) == np.argsort(permutation(node)).tolist():
        edit.bypass(node, operand(earlier))
