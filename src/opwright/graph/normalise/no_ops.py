"""Nodes that hand on an input as it is."""

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.shapes import Inference

_OF_ONE = ("Concat", "Identity", "Max", "Mean", "Min", "Sum")
_UNLESS_RESHAPED = ("Expand", "Flatten", "Reshape", "Squeeze", "Tile")
# The neutral number, and where it may stand.
_NEUTRAL = {"Add": (0, (1, 0)), "Sub": (0, (1,)), "Mul": (1, (1, 0)), "Div": (1, (1,))}


def passed_through(node: ir.Node, inference: Inference) -> ir.Value | None:
    """The input that the node's result is, bit for bit, if there is one."""
    op_type, source = node.op_type, node.inputs[0]
    if op_type in _NEUTRAL:
        return _beside_neutral(node, inference)
    given, result = inference.fact(source), inference.fact(node.outputs[0])
    same_shape = given.shape is not None and given.shape == result.shape

    def fixed(index: int) -> np.ndarray | None:
        """None if a feed decides it, and empty if it is left out."""
        absent = index >= len(node.inputs) or node.inputs[index] is None
        return np.empty(0) if absent else inference.fact(node.inputs[index]).fixed

    if op_type in _OF_ONE:
        idle = len(node.inputs) == 1
    elif op_type in _UNLESS_RESHAPED:
        idle = same_shape
    elif op_type == "Cast":
        idle = given.dtype == node.attributes["to"].value
    elif op_type == "CastLike":
        idle = given.dtype is not None and given.dtype == result.dtype
    elif op_type == "Slice":
        idle = same_shape and (steps := fixed(4)) is not None and bool((steps > 0).all())
    elif op_type == "Pad":
        pads = fixed(1)
        idle = pads is not None and not pads.any() and not any(node.attributes.get_ints("pads", ()))
    elif op_type == "Dropout":
        training = fixed(2)
        idle = training is not None and not training.any()
        idle = idle and not any(map(edit.is_read, node.outputs[1:]))
    else:
        idle = False
    return source if idle else None


def _beside_neutral(node: ir.Node, inference: Inference) -> ir.Value | None:
    neutral, places = _NEUTRAL[node.op_type]
    for place in places if len(node.inputs) == 2 else ():
        array, other = inference.fact(node.inputs[place]).fixed, node.inputs[1 - place]
        if array is None or not array.size or not (array == neutral).all():
            continue
        # Adding +0, or subtracting -0, turns -0 into +0.
        if array.dtype.kind not in "iu" and neutral == 0:
            negative = np.signbit(array.astype("float64"))
            if (negative != (node.op_type == "Add")).any():
                continue
        shape = inference.fact(other).shape
        if array.ndim == 0 or (
            shape is not None and shape == inference.fact(node.outputs[0]).shape
        ):
            return other
    return None
