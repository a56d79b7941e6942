"""Everything that is known about one operator."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

import onnx
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.registry.backends import AdaptedBackend, Backend
from opwright.registry.cases import Case
from opwright.registry.schema import Schema
from opwright.registry.shape_rule import ShapeContext, ShapeRule, TensorInfo
from opwright.registry.values import attribute_values, is_used, tensor_info

if TYPE_CHECKING:
    from opwright.rewrite.emitter import Emitter
    from opwright.rewrite.fusion import Fusion

NEWEST_OPSET = min(29, onnx.defs.onnx_opset_version())
"""The last whose operators have been checked. A later one may change what any node means."""

Decomposition: TypeAlias = Callable[..., ir.Value | Sequence[ir.Value | None]]
"""Takes an Emitter, the inputs, and the attributes as keywords; returns the outputs, with None
for those that it cannot compute."""
GradientRule: TypeAlias = Callable[..., ir.Value | Sequence[ir.Value | None]]
"""Takes a Backward, the output's gradient, the inputs, and the attributes as keywords; returns
each input's gradient."""


@dataclass(frozen=True)
class Memory:
    """What a kernel needs besides its inputs and outputs, in bytes."""

    scratch: Callable[[ShapeContext], int] = lambda context: 0
    """Tensors that last for one call. All of the context's dimensions are numbers."""
    per_worker: int = 0
    """A tile of fixed size that each thread keeps."""


@dataclass(frozen=True, kw_only=True)
class Operator:
    domain: str
    op_type: str
    schema: Schema | None = None
    """None for a standard operator, whose schema and shape rule are onnx's."""
    shape_rule: ShapeRule | None = None
    memory: Memory | None = None
    gradient: GradientRule | None = None
    reference: Callable[..., Any] | None = None
    """The formula in higher precision: arrays, then attributes as keywords."""
    error_bound: Callable[..., Array] | None = None
    """The contract: takes the reference's result and arguments, bounds each element's error."""
    backends: tuple[Backend, ...] = ()
    """Best first."""
    typed_by: int = 0
    """The input whose type selects the kernel."""
    since: int = 1
    fusions: tuple["Fusion", ...] = ()
    decomposition: Decomposition | None = None
    cases: Callable[[], Iterable[Case]] = tuple
    gives_way: bool = False
    """It became built in after users could register their own, so theirs needs no ``replace``."""

    @property
    def is_onnxruntimes(self) -> bool:
        """If so, a node that our schema or rules do not fit is ONNX Runtime's to judge."""
        return any(isinstance(backend, AdaptedBackend) for backend in self.backends)

    @property
    def until(self) -> int:
        """The last opset whose meaning is known."""
        return self.schema.since if self.schema else NEWEST_OPSET

    def attributes_of(self, node: ir.Node) -> dict[str, Any]:
        """Those of a node's attributes that the schema lists, with its defaults filled in."""
        given = attribute_values(node)
        if self.schema is None:
            return given
        values = {a.name: given.get(a.name, a.default) for a in self.schema.attributes}
        return {name: value for name, value in values.items() if value is not None}

    def context_of(self, node: ir.Node) -> ShapeContext:
        inputs = [None if value is None else tensor_info(value) for value in node.inputs]
        return ShapeContext(inputs, self.attributes_of(node))

    def infer(self, context: ShapeContext) -> list[TensorInfo]:
        """Each output's type, from the schema, and its shape, from the shape rule."""
        assert self.schema is not None
        dtypes = self.schema.output_types([info.dtype if info else None for info in context.inputs])
        found: Any = self.shape_rule(context) if self.shape_rule else None
        shapes = [found] * len(dtypes) if len(dtypes) == 1 or found is None else found
        if len(shapes) != len(dtypes) or not all(map(_is_shape, shapes)):
            raise TypeError(
                f"the shape rule must return {len(dtypes)} shape(s) of sizes, symbols and None, "
                f"not {found!r}"
            )
        return [
            TensorInfo(dtype, None if shape is None else tuple(shape))
            for dtype, shape in zip(dtypes, shapes, strict=True)
        ]

    def decompose(self, emitter: "Emitter", node: ir.Node) -> Sequence[ir.Value | None]:
        assert self.decomposition is not None
        outputs = self.decomposition(emitter, *node.inputs, **self.attributes_of(node))
        values = [outputs] if isinstance(outputs, ir.Value) else outputs
        for value, result in zip_longest(node.outputs, values[: len(node.outputs)]):
            if result is None and is_used(value):
                raise ValueError(f"its decomposition does not compute the output {value.name!r}")
        return values[: len(node.outputs)]


def _is_shape(shape: object) -> bool:
    if isinstance(shape, list | tuple):
        return all(isinstance(dim, int | str | None) for dim in shape)
    return shape is None
