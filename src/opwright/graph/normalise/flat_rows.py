"""Gives back their batch and length to products that run on the two merged into one axis.

TensorFlow and JAX write every dense layer so, and PyTorch GPT-2's. The Reshapes on either side
would keep a product from its bias, its residual and its neighbours.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.normalise.views import constant_target
from opwright.graph.shapes import Inference
from opwright.graph.shapes.rules import ELEMENTWISE
from opwright.graph.shapes.sizes import Sizes
from opwright.registry.values import attribute_values, input_of, operand
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter

_PRODUCTS = ("Gemm", "MatMul", "MatMulInteger")


@dataclass
class _Stretch:
    """Nodes that work row by row, with a Reshape wherever rows enter or leave."""

    entries: dict[ir.Node, list[int]] = field(default_factory=dict)
    """With their new targets."""
    nodes: set[ir.Node] = field(default_factory=set)
    exits: set[ir.Node] = field(default_factory=set)


def unflatten_rows(
    model: ir.Model, inference: Inference, may_change: Callable[[ir.Node], bool]
) -> bool:
    """Returns whether the model has changed, and so needs a new inference."""
    positions = {node: place for place, node in enumerate(model.graph)}
    stretches: list[_Stretch] = []
    for node in model.graph:
        leading = _parted(node, inference)
        if leading is None or any(node in stretch.exits for stretch in stretches):
            continue
        stretch = _around(operand(node), leading, inference)
        if stretch is None or not any(own.op_type in _PRODUCTS for own in stretch.nodes):
            continue
        every = (*stretch.entries, *stretch.nodes, *stretch.exits)
        if all(own in positions and may_change(own) for own in every):
            stretches.append(stretch)
    for stretch in stretches:
        for node in sorted((*stretch.entries, *stretch.nodes), key=positions.__getitem__):
            g = edit.new_emitter(model)
            edit.rewrite_as(node, g, _unflattened(g, node, stretch), same_layout=False)
    return bool(stretches)


def _is_reshape(node: ir.Node) -> bool:
    return node.op_identifier() == ("", "Reshape", "") and len(node.inputs) == 2


def _parted(node: ir.Node, inference: Inference) -> Sizes | None:
    """The batch and the length, if the node cuts rows into those."""
    if not _is_reshape(node):
        return None
    before, after = (inference.fact(v).shape or () for v in (operand(node), node.outputs[0]))
    fits = len(before) == 2 < len(after) and before[0] == after[0] * after[1]
    return after[:2] if fits and before[0] not in (0, 1) else None


def _around(start: ir.Value, leading: Sizes, inference: Inference) -> _Stretch | None:
    stretch, rows = _Stretch(), leading[0] * leading[1]
    seen, pending = set(), [start]
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        producer, shape = value.producer(), inference.fact(value).shape or ()
        if producer is None or value.is_graph_output() or len(shape) != 2 or shape[0] != rows:
            return None
        touching: list[tuple[ir.Node, int]] = list(value.uses())
        if _is_reshape(producer):
            source = inference.fact(operand(producer)).shape or ()
            if len(source) < 3 or not (target := constant_target(source, (*leading, shape[1]))):
                return None
            stretch.entries[producer] = target
        elif by_row := _by_row(producer, inference):
            touching.append((producer, by_row[0]))
        else:
            return None
        for node, index in touching:
            if index == 0 and _takes_any_shape(node, inference):
                stretch.exits.add(node)
            elif index in (by_row := _by_row(node, inference)):
                stretch.nodes.add(node)
                pending += (node.outputs[0], *(operand(node, i) for i in by_row))
            else:
                return None
    return stretch


def _takes_any_shape(node: ir.Node, inference: Inference) -> bool:
    """A Reshape, unless its target may copy a size from its input."""
    target = inference.fact(node.inputs[1]).contents if _is_reshape(node) else None
    return target is not None and {0, None}.isdisjoint(target.tolist())


def _by_row(node: ir.Node, inference: Inference) -> list[int]:
    """The inputs of which each row makes that row of the result, whatever their rank."""
    shapes = {i: inference.fact(value).shape for i, value in enumerate(node.inputs) if value}
    known = {index: shape for index, shape in shapes.items() if shape is not None}
    if node.domain or len(known) < len(shapes) or any(len(s) > 2 for s in known.values()):
        return []
    if node.op_type in _PRODUCTS:
        zero_by_row = node.op_type == "MatMulInteger" and known.get(2, ()) not in ((), (1,))
        if len(known.pop(1)) != 2 or not _is_plain(node) or zero_by_row:
            return []
    elif node.op_type not in ELEMENTWISE and node.op_type != "DynamicQuantizeLinear":
        return []
    return [index for index, shape in known.items() if len(shape) == 2 and shape[0] != 1]


def _is_plain(product: ir.Node) -> bool:
    """Does it need no more than a MatMul and an Add?"""
    given = attribute_values(product)
    factors = given.get("alpha", 1), given.get("beta", 1) if input_of(product, 2) else 1
    turned = given.get("transA") or (given.get("transB") and not is_fixed(product.inputs[1]))
    return factors == (1, 1) and not turned


def _unflattened(g: Emitter, node: ir.Node, stretch: _Stretch) -> list[ir.Value]:
    if node in stretch.entries:
        return [g.Reshape(node.inputs[0], stretch.entries[node])]
    if node.op_type != "Gemm":
        settings = attribute_values(node)
        return list(g.node(node.op_type, *node.inputs, outputs=len(node.outputs), **settings))
    a, b, bias = operand(node), operand(node, 1), input_of(node, 2)
    result = g.MatMul(a, g.Transpose(b, perm=[1, 0]) if node.attributes.get_int("transB") else b)
    g.successors[g.nodes[-1]] = node
    return [g.Add(result, bias) if bias else result]
