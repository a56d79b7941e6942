"""What the nodes before a value show of it: whether it is fixed at load, and as what."""

import math

import numpy as np
import onnx_ir as ir

from opwright.dtypes import HALF_TYPES, Array, epsilon
from opwright.registry.shape_rule import Dim
from opwright.registry.values import (
    dtype_name,
    shape_of,
)

_FOLDED = ("Identity", "Cast", "CastLike", "Sqrt", "Reshape", "Unsqueeze")
_FIXED = "opwright.fixed"
_DEEPEST_FOLD = 8  # keeps a long chain with many readers linear
# Between these, NumPy casts as ONNX does.
_PLAIN_TYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32")


def last_dim(value: ir.Value) -> Dim:
    """The last dimension, which a product's weights give away even where the rank is unknown."""
    if shape := shape_of(value):
        return shape[-1]
    producer = value.producer()
    if producer is not None and producer.op_identifier() == ("", "MatMul", ""):
        weights = shape_of(producer.inputs[1])
        return weights[-1] if weights and len(weights) >= 2 else None
    return None


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The contents of an initializer or Constant node. None if a feed can override them."""
    if value is None or value.is_graph_input():
        return None
    producer = value.producer()
    if producer is None:
        return value.const_value
    if producer.op_type != "Constant" or producer.domain or len(producer.attributes) != 1:
        return None
    if (held := producer.attributes.get("value")) is not None:  # the usual form, and much faster
        return held.value if held.type == ir.AttributeType.TENSOR else None
    return None if "sparse_value" in producer.attributes else ir.convenience.get_const_tensor(value)


def constant(value: ir.Value | None, largest: float = math.inf) -> Array | None:
    """A value that is fixed at load, even behind the nodes that exporters leave unfolded.

    None if it has more than ``largest`` elements, which are then not read.
    """
    return _folded(value, largest, _DEEPEST_FOLD, widen=False)


def _folded(value: ir.Value | None, largest: float, depth: int, widen: bool) -> Array | None:
    """A root of a half value is not rounded, so it is float32 if ``widen``, and else unknown."""
    if (tensor := constant_tensor(value)) is not None:
        return tensor.numpy() if math.prod(tensor.shape.numpy()) <= largest else None
    node = None if value is None else value.producer()
    if node is None or node.domain or node.op_type not in _FOLDED or depth == 0:
        return None
    dtype = dtype_name(value)
    if dtype not in _PLAIN_TYPES or dtype_name(node.inputs[0]) not in _PLAIN_TYPES:
        return None
    if (source := _folded(node.inputs[0], largest, depth - 1, widen)) is None:
        return None
    if node.op_type in ("Reshape", "Unsqueeze"):
        sizes = [size for size in shape_of(value) or () if isinstance(size, int)]
        fits = tuple(sizes) == shape_of(value) and math.prod(sizes) == source.size
        return source.reshape(sizes) if fits else None
    with np.errstate(all="ignore"):
        if node.op_type != "Sqrt":
            return source if node.op_type == "Identity" else source.astype(dtype, copy=False)
        if dtype in HALF_TYPES:
            return np.asarray(np.sqrt(source.astype("float32"))) if widen else None
        return np.asarray(np.sqrt(source)).astype(dtype, copy=False)


def mark_fixed(value: ir.Value) -> None:
    value.meta[_FIXED] = True


def is_fixed(value: ir.Value | None) -> bool:
    """Does it follow from constants alone? It may have been left for ONNX Runtime to work out."""
    return value is None or _FIXED in value.meta or constant_tensor(value) is not None


def scalar(value: ir.Value | None) -> float | None:
    """The number in a constant of one element, whatever its rank."""
    array = _folded(value, 1, _DEEPEST_FOLD, widen=True)
    return float(array.item()) if array is not None and array.size == 1 else None


def is_scalar(value: ir.Value | None, expected: float) -> bool:
    """Is this a one-element constant that equals ``expected`` to its type's precision?"""
    found, dtype = scalar(value), dtype_name(value)
    if found is None or dtype is None or "float" not in dtype:
        return found == expected
    if float(np.asarray(expected).astype(dtype)) == expected:
        return found == expected
    return abs(found - expected) <= epsilon(dtype) * abs(expected)


def axes_of(node: ir.Node) -> list[int] | None:
    """From the attribute or the second input, as the opset has it. None if a feed can set them."""
    if len(node.inputs) < 2 or node.inputs[1] is None:
        return list(node.attributes.get_ints("axes", ()))
    axes = constant(node.inputs[1])
    return None if axes is None else [int(axis) for axis in axes.flat]


def keeps_leading_axes(reshape: ir.Node, count: int) -> bool:
    """For a Reshape whose other axes are known to hold as much after it as before."""
    before, after = (shape_of(value) or () for value in (reshape.inputs[0], reshape.outputs[0]))
    target = constant(reshape.inputs[-1]) if len(reshape.inputs) == 2 else None
    copies = target is not None and not reshape.attributes.get_int("allowzero", 0)
    unsure = [
        axis
        for axis in range(count)
        if (before[axis] is None or before[axis] != after[axis])
        and not (copies and target is not None and target[axis] == 0)
    ]
    return len(unsure) <= 1  # one alone follows from the total
