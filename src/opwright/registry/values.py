"""What is known at load about a value or a node."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.registry.shape_rule import Dim, TensorInfo, as_shown

_EXACT = "opwright.exact"
_GRAPH_KINDS = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)


def dtype_name(value: ir.Value | None) -> str | None:
    """NumPy's name for a tensor's type. None if it is unknown, or the value is no tensor."""
    if value is None or not isinstance(value.type, ir.TensorType):
        return None
    return name_of_type(value.type.dtype)


@cache  # NumPy works a name out anew each time, which took a tenth of loading
def name_of_type(dtype: ir.DataType) -> str | None:
    if dtype == ir.DataType.UNDEFINED:
        return None
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


def onnx_type(dtype: str) -> ir.DataType:
    return ir.DataType.STRING if dtype == "string" else ir.DataType.from_numpy(np.dtype(dtype))


def shape_of(value: ir.Value | None) -> tuple[Dim, ...] | None:
    if value is None or value.shape is None:
        return None
    return tuple(
        (dim if dim >= 0 else None) if isinstance(dim, int) else dim.value or None
        for dim in value.shape
    )


def tensor_info(value: ir.Value) -> TensorInfo:
    return TensorInfo(dtype_name(value), shape_of(value))


def shape_text(value: ir.Value) -> str:
    shape = shape_of(value)
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in map(as_shown, shape))}]"


def attribute_values(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.data.items()}


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    graphs: list[ir.Graph] = []
    for attribute in node.attributes.data.values():  # the plain dict is several times faster
        if (kind := attribute.type) in _GRAPH_KINDS:
            several = kind == ir.AttributeType.GRAPHS
            graphs += attribute.as_graphs() if several else [attribute.as_graph()]
    return graphs


def has_subgraphs(node: ir.Node) -> bool:
    return bool(subgraphs(node))


def all_nodes(graph: ir.Graph | ir.Function) -> Iterator[ir.Node]:
    """As the graph's own ``all_nodes``, which took a fifteenth of loading."""
    for node in graph:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def all_graphs(graph: ir.Graph) -> list[ir.Graph]:
    children = (child for node in graph for child in subgraphs(node))
    return [graph, *(inner for child in children for inner in all_graphs(child))]


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """Its inputs, and whatever the nodes in its subgraphs read."""
    yield from filter(None, node.inputs)
    for graph in subgraphs(node):
        yield from (value for inner in all_nodes(graph) for value in filter(None, inner.inputs))


def node_label(node: ir.Node) -> str:
    return f"{node.op_type} node {node.name!r}" if node.name else f"{node.op_type} node"


def made_by(value: ir.Value | None, *op_types: str, domain: str = "") -> ir.Node | None:
    """The value's producer, if that is one of these operators."""
    node = None if value is None else value.producer()
    return node if node and node.domain == domain and node.op_type in op_types else None


def is_private(value: ir.Value) -> bool:
    """Is it read once, and by a node?"""
    return not value.is_graph_output() and len(value.uses()) == 1


def only_reader(value: ir.Value, *op_types: str) -> ir.Node | None:
    """The one node that needs the value, if that is one of these standard operators."""
    if not is_private(value):
        return None
    [node] = value.consumers()
    usual = not node.domain and node.op_type in op_types
    return node if usual and node.graph is value.graph else None


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def operand(node: ir.Node, index: int = 0) -> ir.Value:
    """An input that the node's schema requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def rank_of(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def is_used(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(value.uses())


def with_inputs(node: ir.Node, changed: Mapping[int, ir.Value | None]) -> list[ir.Value | None]:
    """Its inputs, with some replaced or added."""
    count = max(len(node.inputs), max(changed) + 1)
    return [changed.get(index, input_of(node, index)) for index in range(count)]


def mark_exact(node: ir.Node) -> None:
    node.meta[_EXACT] = True


def is_kept_exact(node: ir.Node) -> bool:
    """Whether the user has kept it, or a node that it stands for, out of ``precision=``."""
    return _EXACT in node.meta
