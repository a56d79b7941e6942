"""What a gradient rule writes its nodes with."""

import math
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from opwright.registry.values import dtype_name, shape_of
from opwright.rewrite.emitter import Emitter


def _sizes(value: ir.Value) -> list[int] | None:
    """The shape, if it is all numbers."""
    shape = shape_of(value)
    sizes = [dim for dim in shape or () if isinstance(dim, int)]
    return sizes if shape is not None and len(sizes) == len(shape) else None


class Backward(Emitter):
    """An Emitter whose helpers read a shape at run time only if it is not known before."""

    outputs: Sequence[ir.Value] = ()
    """The results of the forward node that is being differentiated."""

    @property
    def output(self) -> ir.Value:
        return self.outputs[0]

    def shape(self, value: ir.Value) -> ir.Value:
        sizes = _sizes(value)
        return self.Shape(value) if sizes is None else self.constant(sizes, "int64")

    def size(self, value: ir.Value) -> ir.Value:
        sizes = _sizes(value)
        return self.Size(value) if sizes is None else self.constant(math.prod(sizes), "int64")

    def cast_like(self, value: ir.Value, like: ir.Value) -> ir.Value:
        dtype = dtype_name(like)
        return self.cast(value, dtype) if dtype else self.CastLike(value, like)

    def zeros_like(self, value: ir.Value) -> ir.Value:
        return self.broadcast(self.constant_like(0, value), value)

    def broadcast(self, value: ir.Value, like: ir.Value) -> ir.Value:
        return self._shaped(self.Expand(value, self.shape(like)), like)

    def reshape_like(self, value: ir.Value, like: ir.Value) -> ir.Value:
        literal_zeros: dict[str, Any] = {"allowzero": 1} if self.opset >= 14 else {}
        return self._shaped(self.Reshape(value, self.shape(like), **literal_zeros), like)

    def as_matrix(self, value: ir.Value) -> ir.Value:
        """All dimensions but the last made one. The rank need not be known."""
        return value if len(shape_of(value) or ()) == 2 else self.Flatten(value, axis=-1)

    def unbroadcast(self, value: ir.Value, like: ir.Value) -> ir.Value:
        """Sum a gradient over the axes along which ``like`` was broadcast."""
        have, want = shape_of(value), shape_of(like)
        if want == ():
            return value if have == () else self.ReduceSum(value, keepdims=0)
        if have is None or want is None:
            missing = self.Sub(self.Shape(self.Shape(value)), self.Shape(self.shape(like)))
            padded = self.Concat(self.Expand([1], missing), self.shape(like), axis=0)
            return self.reshape_like(self._sum_where_one(value, padded), like)
        if extra := len(have) - len(want):
            value = self.with_axes("ReduceSum", value, range(extra), keepdims=0)
        differing = {i: dim for i, dim in enumerate(want) if dim is None or dim != have[extra + i]}
        if not all(isinstance(dim, int) for dim in differing.values()):
            return self._shaped(self._sum_where_one(value, self.shape(like)), like)
        axes = [axis for axis, dim in differing.items() if dim == 1]
        return self.with_axes("ReduceSum", value, axes, keepdims=1) if axes else value

    def _sum_where_one(self, value: ir.Value, shape: ir.Value) -> ir.Value:
        axes = self.Squeeze(self.NonZero(self.Equal(shape, 1)), [0])
        return self.ReduceSum(value, axes, keepdims=1, noop_with_empty_axes=1)

    @staticmethod
    def _shaped(value: ir.Value, like: ir.Value) -> ir.Value:
        value.shape = like.shape
        return value
