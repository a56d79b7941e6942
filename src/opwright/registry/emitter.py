"""Writes new nodes, for fusions, decompositions and gradients."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir

from opwright.registry.values import dtype_name, onnx_type


class Emitter:
    """Collects nodes: ``g.Add(a, b)``, or ``g.CDist(a, b, domain="com.microsoft")``.

    The lower-case helpers hide how an operator's spelling differs between opsets.
    """

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[ir.Node] = []

    def node(
        self,
        op_type: str,
        *inputs: ir.Value | None,
        domain: str = "",
        outputs: int = 1,
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs)
        self.nodes.append(node)
        return node.outputs

    def _single(self, op_type: str, *inputs: ir.Value | None, **keywords: Any) -> ir.Value:
        return self.node(op_type, *inputs, **keywords)[0]

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._single, op_type)

    def constant(self, value: npt.ArrayLike, dtype: str | None = None) -> ir.Value:
        tensor = ir.tensor(np.asarray(value).astype(dtype) if dtype else np.asarray(value))
        result = self.Constant(value=tensor)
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

    def with_axes(
        self, op_type: str, value: ir.Value, axes: Sequence[int], **attributes: Any
    ) -> ir.Value:
        """Squeeze, Unsqueeze or a reduction, whose axes moved from an attribute to an input."""
        moved = 13 if op_type in ("Squeeze", "Unsqueeze", "ReduceSum") else 18
        if self.opset < moved:
            return self._single(op_type, value, axes=list(axes), **attributes)
        return self._single(op_type, value, self.constant(axes, "int64"), **attributes)
