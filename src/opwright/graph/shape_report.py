"""A model's shapes, for the user: as a model, or as a table."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from opwright.graph import shapes
from opwright.graph.load import load, to_proto
from opwright.graph.source import ModelLike
from opwright.output.tables import Table
from opwright.registry.shape_rule import Dim
from opwright.registry.values import dtype_name, shape_of, shape_text

CONSTRAINTS_KEY = "opwright.shape_constraints"


@dataclass(frozen=True)
class ShapeRow:
    value: str
    made_by: str
    """An operator, ``input`` or ``initializer``."""
    dtype: str | None
    shape: str
    dims: tuple[Dim, ...] | None = field(repr=False)


def infer_shapes(model: ModelLike) -> onnx.ModelProto:
    """The model with a type and shape for each value, through standard and custom nodes alike.

    Sizes that contradict one another are an error that names the node. Symbols that a custom node
    needs to be equal are listed, one pair a line, in the metadata ``opwright.shape_constraints``.
    """
    graph, constraints = _inferred(model)
    graph.metadata_props.pop(CONSTRAINTS_KEY, None)
    if constraints:
        graph.metadata_props[CONSTRAINTS_KEY] = "\n".join(map(_constraint_text, constraints))
    return to_proto(graph)


def shape_table(model: ModelLike) -> Table[ShapeRow]:
    """What `infer_shapes` finds: a row per value, and a note per constraint."""
    graph, constraints = _inferred(model)
    return graph_table(graph.graph, constraints)


def graph_table(graph: ir.Graph, constraints: Iterable[shapes.Constraint]) -> Table[ShapeRow]:
    makers = dict.fromkeys(graph.inputs, "input")
    makers |= dict.fromkeys(graph.initializers.values(), "initializer")
    makers |= {value: node.op_type for node in graph for value in node.outputs if value.name}
    rows = (
        ShapeRow(v.name or "", maker, dtype_name(v), shape_text(v), shape_of(v))
        for v, maker in makers.items()
    )
    return Table(ShapeRow, rows, (f"Constraint: {_constraint_text(c)}" for c in constraints))


def _inferred(model: ModelLike) -> tuple[ir.Model, list[shapes.Constraint]]:
    graph = load(model)
    return graph, list(shapes.infer(graph, shapes.Trust(hints="sizes"), strict=True).constraints)


def _constraint_text(constraint: shapes.Constraint) -> str:
    return f"{constraint.first} == {constraint.second} (node {constraint.node!r})"
