"""Everything that is known about one operator."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import onnx
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.registry.backends import Backend
from opwright.registry.cases import Case
from opwright.registry.emitter import Emitter
from opwright.registry.fusion import Fusion
from opwright.registry.schema import Schema
from opwright.registry.shape_rule import ShapeRule
from opwright.registry.values import attribute_values

Decomposition: TypeAlias = Callable[..., ir.Value | Sequence[ir.Value]]
"""Takes an Emitter, the inputs, and the attributes as keywords; returns the outputs."""


@dataclass(frozen=True, kw_only=True)
class Operator:
    domain: str
    op_type: str
    schema: Schema | None = None
    """None for a standard operator, whose schema and shape rule are onnx's."""
    shape_rule: ShapeRule | None = None
    reference: Callable[..., Any] | None = None
    """The formula in higher precision: arrays, then attributes as keywords."""
    error_bound: Callable[..., Array] | None = None
    """The contract: takes the reference's result and arguments, bounds each element's error."""
    backends: tuple[Backend, ...] = ()
    """Best first."""
    typed_by: int = 0
    """The input whose type selects the kernel."""
    since: int = 1
    fusions: tuple[Fusion, ...] = ()
    decomposition: Decomposition | None = None
    cases: Callable[[], Iterable[Case]] = tuple

    @property
    def until(self) -> int:
        """The last opset whose meaning is known."""
        return self.schema.since if self.schema else onnx.defs.onnx_opset_version()

    def attributes_of(self, node: ir.Node) -> dict[str, Any]:
        """Those of a node's attributes that the schema lists, with its defaults filled in."""
        given = attribute_values(node)
        if self.schema is None:
            return given
        values = {a.name: given.get(a.name, a.default) for a in self.schema.attributes}
        return {name: value for name, value in values.items() if value is not None}

    def decompose(self, emitter: Emitter, node: ir.Node) -> Sequence[ir.Value]:
        assert self.decomposition is not None
        outputs = self.decomposition(emitter, *node.inputs, **self.attributes_of(node))
        return [outputs] if isinstance(outputs, ir.Value) else outputs
