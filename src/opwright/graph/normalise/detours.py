"""Operators that an exporter writes in a roundabout way, which would hide them from fusions."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.shapes import Inference
from opwright.registry.values import is_private, is_used, made_by, only_reader, operand, with_inputs
from opwright.rewrite.constants import axes_of, constant_tensor
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.patterns import operand_pairs, permutation


def straighten_detours(
    model: ir.Model, inference: Inference, may_change: Callable[[ir.Node], bool]
) -> bool:
    """Returns whether the model has changed."""
    changed = False
    for node in [node for node in model.graph if node.op_type in _RULES and may_change(node)]:
        g, old = edit.new_emitter(model), node.outputs[0]
        if (result := _RULES[node.op_type](g, node, inference)) is not None:
            edit.rewrite_as(node, g, [result], same_layout=True)
            inference.facts[result], changed = inference.fact(old), True
    return changed


def _times_flags(value: ir.Value, inference: Inference) -> list[tuple[ir.Value, ir.Value]]:
    """For Cast(flags) * factor, the flags and the factor."""
    pairs = operand_pairs(made_by(value, "Mul"))
    casts = ((made_by(first, "Cast"), factor) for first, factor in pairs)
    return [
        (operand(cast), factor)
        for cast, factor in casts
        if cast and inference.fact(operand(cast)).dtype == ir.DataType.BOOL
    ]


def _select(g: Emitter, node: ir.Node, inference: Inference) -> ir.Value | None:
    """tf2onnx's Where, beside a Softmax. Only a hidden score that is not finite could tell."""
    for kept, filled in operand_pairs(node) if g.opset >= 9 else ():
        for keep, x in _times_flags(kept, inference):
            if not made_by(x, "Softmax") and not only_reader(node.outputs[0], "Softmax"):
                continue
            for others, fill in _times_flags(filled, inference):
                negation, number = made_by(others, "Not"), inference.fact(fill).fixed
                finite = number is not None and number.size == 1 and np.isfinite(number).all()
                if negation and operand(negation) is keep and finite:
                    return g.Where(keep, x, fill)
    return None


def _one_matrix(g: Emitter, node: ir.Node, inference: Inference) -> ir.Value | None:
    """A product by stored weights of shape [1, depth, width]."""
    a, b, *zeros = (inference.fact(value).shape or () for value in node.inputs)
    if not len(a) >= len(b) > 2 or set(b[:-2]) != {1} or not constant_tensor(node.inputs[1]):
        return None
    if any(len(shape) > 1 for shape in zeros):
        return None
    matrix = g.with_axes("Squeeze", operand(node, 1), range(len(b) - 2))
    return g.node(node.op_type, *with_inputs(node, {1: matrix}))[0]


def _index_in_place(g: Emitter, node: ir.Node, inference: Inference) -> ir.Value | None:
    """JAX brings an axis to the front to take one index of it."""
    turn = made_by(node.inputs[0], "Transpose") if is_private(operand(node)) else None
    if not turn or inference.fact(node.inputs[1]).shape != () or not (order := permutation(turn)):
        return None
    axis = order.pop(node.attributes.get_int("axis", 0) % len(order))
    return g.Gather(operand(turn), node.inputs[1], axis=axis) if order == sorted(order) else None


def _unbound_first(g: Emitter, node: ir.Node, inference: Inference) -> ir.Value | None:
    """Takes q, k or v out of a stack before its last axis is moved, and not after.

    ONNX Runtime would leave each Transpose with the stack's axis of 1, and take 8 times as long.
    """
    piece = operand(node)
    split = made_by(piece, "Split")
    turn = made_by(split.inputs[0], "Transpose") if split and is_private(operand(split)) else None
    if not split or not turn or not (order := permutation(turn)) or order[-1] == len(order) - 1:
        return None
    place = split.attributes.get_int("axis", 0) % len(order)
    for value in split.outputs:
        squeeze, shape = only_reader(value, "Squeeze"), inference.fact(value).shape or ()
        dropped = [axis % len(order) for axis in (squeeze and axes_of(squeeze)) or ()]
        if shape[place : place + 1] != (1,) or (is_used(value) and dropped != [place]):
            return None
    axis = order.pop(place)
    taken = g.Gather(operand(turn), g.constant(piece.index() or 0, "int64"), axis=axis)
    return g.Transpose(taken, perm=[own - (own > axis) for own in order])


def _mask_by_window(g: Emitter, node: ir.Node, inference: Inference) -> ir.Value | None:
    """Swin parts its scores' first axis into images and windows, to add each window's mask."""
    five, after = (inference.fact(v).shape or () for v in (operand(node), node.outputs[0]))
    if len(five) != 5 or five[2:] != after[1:] or not only_reader(node.outputs[0], "Softmax"):
        return None

    def is_mask(value: ir.Value) -> bool:
        own = inference.fact(value).shape or ()
        return len(own) == 5 and own[:2] == (1, five[1])

    parted = operand(node)
    masks: list[ir.Value] = []
    while is_private(parted) and (addition := made_by(parted, "Add")):  # Swin V2 adds it twice
        if not (pairs := [pair for pair in operand_pairs(addition) if is_mask(pair[1])]):
            return None
        parted, mask = pairs[0]
        masks.insert(0, mask)
    view = made_by(parted, "Reshape") if masks and is_private(parted) else None
    if not view or inference.fact(parted).shape != five:
        return None
    if (inference.fact(scores := operand(view)).shape or ())[1:] != five[2:]:
        return None
    images = g.Div(g.dim(scores, 0), g.dim(masks[0], 1))
    repeats = g.Concat(images, g.constant([1, 1, 1], "int64"), axis=0)
    tiled = {m: g.Tile(g.with_axes("Squeeze", m, [0]), repeats) for m in dict.fromkeys(masks)}
    return reduce(g.Add, map(tiled.__getitem__, masks), scores)


_RULES = {
    "Reshape": _mask_by_window,
    "Squeeze": _unbound_first,
    "Add": _select,
    "Gather": _index_in_place,
    "MatMul": _one_matrix,
    "MatMulInteger": _one_matrix,
}
