"""Writes new nodes, for fusions, decompositions and gradients."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from opwright.dtypes import kernel_ready
from opwright.registry import lookup
from opwright.registry.schema import Schema
from opwright.registry.values import dtype_name, onnx_type, shape_of

Operand: TypeAlias = ir.Value | npt.ArrayLike | None


_NOMINAL = "opwright.nominal_cast"
_PLAIN_ATTRIBUTES: dict[type, Callable[[str, Any], ir.Attr]] = {
    int: ir.AttrInt64,
    float: ir.AttrFloat32,
    str: ir.AttrString,
}


def is_nominal_cast(node: ir.Node) -> bool:
    """A Cast that the model itself wrote is not: it has to keep its place, and so its rounding."""
    return node.op_type == "Cast" and _NOMINAL in node.meta


def as_tensor(value: npt.ArrayLike, dtype: npt.DTypeLike | None) -> ir.TensorProtocol:
    """A copy. Rounding to a narrower float is expected; losing a fraction is an error."""
    given = np.asarray(value)
    array = kernel_ready(given.copy() if dtype is None else given.astype(dtype))
    if array.dtype.kind in "biu" and not np.array_equal(array, given):
        raise TypeError(f"{value!r} does not fit in {array.dtype}")
    return ir.Tensor(array)


class Emitter:
    """Collects nodes: ``g.Add(a, 1)``, or ``g.CDist(a, b, domain="com.microsoft")``.

    Numbers and lists become constants of the type that their place calls for. The lower-case
    helpers hide how an operator's spelling differs between opsets. ``annotate`` is called on each
    new node, to give its outputs their types and shapes.
    """

    def __init__(self, opset: int, annotate: Callable[[ir.Node], object] | None = None) -> None:
        self.opset = opset
        self.nodes: list[ir.Node] = []
        self.namesakes: dict[str, ir.Node] = {}
        """By new operator, the old node whose name it takes, where that is of another operator."""
        self.successors: dict[ir.Node, ir.Node] = {}
        """New nodes that each stand for one old node alone."""
        self._annotate = annotate

    def node(
        self,
        op_type: str,
        *inputs: Operand,
        domain: str = "",
        outputs: int = 1,
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        values = [
            operand
            if isinstance(operand, ir.Value | None)
            else self._literal(self._schema(op_type, domain), inputs, index)
            for index, operand in enumerate(inputs)
        ]
        # onnx-ir takes far longer to work out a plain attribute's kind.
        typed = {
            name: make(name, value) if (make := _PLAIN_ATTRIBUTES.get(type(value))) else value
            for name, value in attributes.items()
        }
        node = ir.node(op_type, values, typed, domain=domain, num_outputs=outputs)
        self.nodes.append(node)
        if self._annotate:
            self._annotate(node)
        return node.outputs

    def _schema(self, op_type: str, domain: str) -> Schema:
        return lookup.schema(op_type, domain, None if domain else self.opset)

    def _literal(self, schema: Schema, inputs: Sequence[Any], index: int) -> ir.Value:
        literal = inputs[index]
        if isinstance(literal, np.ndarray) or not schema.inputs:
            return self.constant(literal)
        parameter = schema.input_at(index)
        values = {i: value for i, value in enumerate(inputs) if isinstance(value, ir.Value)}
        for position, value in values.items():
            if schema.input_at(position).type == parameter.type:
                return self.constant_like(literal, value)
        # Pow's exponent, for one, is free to differ from its base but had better not.
        floats = [d for d in map(dtype_name, values.values()) if d and "float" in d]
        plain = {"f": "float32", "b": "bool"}.get(np.asarray(literal).dtype.kind, "int64")
        allowed = schema.types_of(parameter)
        return self.constant(
            literal, next((d for d in (*floats, plain) if d in allowed), allowed[0])
        )

    def _single(self, op_type: str, *inputs: Operand, **keywords: Any) -> ir.Value:
        return self.node(op_type, *inputs, **keywords)[0]

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._single, op_type)

    def constant(self, value: npt.ArrayLike, dtype: str | None = None) -> ir.Value:
        tensor = as_tensor(value, dtype)
        result = self.Constant(value=ir.AttrTensor("value", tensor))
        result.dtype, result.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
        return result

    def constant_like(self, value: npt.ArrayLike, like: ir.Value) -> ir.Value:
        """A constant rounded once, to the other value's own precision."""
        if dtype := dtype_name(like):
            return self.constant(value, dtype)
        return self.CastLike(self.constant(value, "float64"), like)

    def cast(self, value: ir.Value, dtype: str) -> ir.Value:
        if dtype_name(value) == dtype:
            return value
        result = self.Cast(value, to=int(onnx_type(dtype)))
        result.dtype = onnx_type(dtype)
        return result

    def nominal_cast(self, value: ir.Value, dtype: str) -> ir.Value:
        """Back to the model's half type, which rounds only if the value leaves the graph."""
        result = self.cast(value, dtype)
        if result is not value:
            self.nodes[-1].meta[_NOMINAL] = True
        return result

    def dim(self, value: ir.Value, axis: int) -> ir.Value:
        """One size, as a list of one. Asking the first tensor that has it lets later ones fuse."""
        size = (shape_of(value) or {axis: None})[axis]
        while isinstance(size, str) and (node := value.producer()) and node.inputs:
            if not (source := node.inputs[0]) or size not in (shape := shape_of(source) or ()):
                break
            value, axis = source, shape.index(size)
        return self.Gather(self.Shape(value), self.constant([axis], "int64"))

    def slice(self, value: ir.Value, start: int, end: int, axis: int = -1) -> ir.Value:
        if self.opset < 10:
            return self.Slice(value, starts=[start], ends=[end], axes=[axis])
        return self.Slice(value, *(self.constant([n], "int64") for n in (start, end, axis)))

    def count_to(self, size: ir.Value) -> ir.Value:
        """0, 1 and so on, for a size that `dim` gave."""
        return self.Range(0, self.with_axes("Squeeze", size, [0]), 1)

    def with_axes(
        self, op_type: str, value: ir.Value, axes: Sequence[int], **attributes: Any
    ) -> ir.Value:
        """Squeeze, Unsqueeze or a reduction, whose axes moved from an attribute to an input."""
        moved = 13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
        if self.opset < moved:
            return self._single(op_type, value, axes=list(axes), **attributes)
        return self._single(op_type, value, self.constant(axes, "int64"), **attributes)
