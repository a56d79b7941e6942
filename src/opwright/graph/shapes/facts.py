"""What inference knows of one value, and what a rule sees of one node."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.graph.shapes.sizes import Size, Sizes, Symbols
from opwright.registry.shape_rule import Dim

DECLARED = "opwright.declared"
# Larger constants are weights, whose values no shape depends on.
MOST_CONTENTS = 256


class Fact(NamedTuple):
    dtype: ir.DataType | None = None
    shape: Sizes | None = None
    contents: Array | None = None
    """Of a small tensor. An array of objects has symbolic sizes, or None for an open element."""
    other_type: onnx.TypeProto | None = None
    """Of a value that is no tensor."""

    @property
    def fixed(self) -> Array | None:
        """The contents, if they are all numbers."""
        return None if self.contents is None or self.contents.dtype == object else self.contents

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.shape or () if isinstance(size, int))
        return sizes if sizes == self.shape else None


NOTHING = Fact()


def fact_of_tensor(tensor: ir.TensorProtocol) -> Fact:
    shape = tuple(tensor.shape.numpy())
    readable = math.prod(shape) <= MOST_CONTENTS and tensor.dtype != ir.DataType.STRING
    try:
        contents = np.asarray(tensor.numpy()) if readable else None
    except (ValueError, TypeError, AssertionError):
        raise ValueError(
            f"tensor {tensor.name!r} is damaged: its data does not fill the shape "
            f"{list(shape)}; export the model again"
        ) from None
    return Fact(tensor.dtype, shape, contents)


def declared_shape(value: ir.Value) -> tuple[Dim, ...] | None:
    """What the model said of a value, before any inference."""
    shape: tuple[Dim, ...] | None = value.meta.get(DECLARED)
    return shape


class Unknown(Exception):
    """A rule needs something that is not known before the run."""


class Site:
    """One node with its inputs' facts. What is not known raises Unknown."""

    def __init__(
        self, node: ir.Node, facts: Sequence[Fact | None], opset: int, symbols: Symbols
    ) -> None:
        self.node, self.facts, self.opset, self.symbols = node, facts, opset, symbols

    def given(self, index: int) -> bool:
        return index < len(self.facts) and self.facts[index] is not None

    def fact(self, index: int) -> Fact:
        return (self.facts[index] if index < len(self.facts) else None) or NOTHING

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.node.attributes.get(name)
        return default if found is None else found.value

    def shape(self, index: int) -> Sizes:
        if (shape := self.fact(index).shape) is None:
            raise Unknown
        return shape

    def contents(self, index: int) -> Array:
        """At the least, as many open elements as a short list of integers has."""
        fact = self.fact(index)
        if fact.contents is not None:
            return fact.contents
        shape = fact.static_shape
        if shape is None or len(shape) > 1 or sum(shape) > MOST_CONTENTS:
            raise Unknown
        return np.full(shape, None)

    def elements(self, index: int, attribute: str = "") -> list[Size | None]:
        """Of an input, or of the attribute that older opsets have in its place."""
        if attribute in self.node.attributes:
            return list(self.attribute(attribute))
        return list(self.contents(index).ravel().tolist())

    def numbers(self, index: int, attribute: str = "", default: Any = None) -> list[int]:
        if not self.given(index) and attribute not in self.node.attributes and default is not None:
            return list(default)
        elements = self.elements(index, attribute)
        if len(numbers := [e for e in elements if isinstance(e, int)]) != len(elements):
            raise Unknown
        return numbers

    def or_lost(self, size: Size | None) -> Size:
        return self.symbols.lost() if size is None else size
