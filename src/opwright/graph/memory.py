"""Estimates a model's peak memory from the lifetimes of its tensors."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from opwright.arguments import whole_number
from opwright.graph import shapes
from opwright.graph.load import load
from opwright.graph.source import ModelLike
from opwright.output.tables import Table
from opwright.registry import store
from opwright.registry.operator import Memory
from opwright.registry.values import (
    all_graphs,
    all_nodes,
    dtype_name,
    reads,
    shape_of,
    shape_text,
    subgraphs,
)


@dataclass(frozen=True)
class MemoryRow:
    node: str
    op_type: str
    shape: str
    output_bytes: int
    scratch_bytes: int
    live_bytes: int
    """Everything that exists while the node runs: weights, inputs, tensors and scratch."""
    worker_bytes: int
    """The fixed tile that each thread keeps, which the other figures leave out."""


class PeakMemory(Table[MemoryRow]):
    """A row per node, and the totals. All figures are bytes."""

    def __init__(
        self, rows: Sequence[MemoryRow], weights: int, inputs: int, unknown: Sequence[str]
    ) -> None:
        self.weight_bytes, self.input_bytes = weights, inputs
        self.peak_bytes = max((row.live_bytes for row in rows), default=weights + inputs)
        self.worker_bytes = max((row.worker_bytes for row in rows), default=0)
        self.unknown = tuple(unknown)
        """The values whose size shows only at run time. They count as empty."""
        notes = [
            f"Peak: {self.peak_bytes:,} bytes, of which {weights:,} are weights and {inputs:,} "
            f"inputs. Each worker thread adds {self.worker_bytes:,}."
        ]
        if unknown:
            notes.append(f"This is a lower bound: the sizes of {', '.join(unknown)} are unknown.")
        super().__init__(MemoryRow, rows, notes)


def peak_memory(
    model: ModelLike, dims: Mapping[str, int | Sequence[int]] | None = None
) -> PeakMemory:
    """The memory that the model needs as it is written, with its nodes run in order.

    A tensor lives from the node that makes it to the last that reads it; weights, inputs and
    outputs stay. ``dims`` gives each symbol of the inputs a size, or an input its whole shape.
    For the model that a Session runs, pass ``fuse(model).model``.
    """
    loaded = load(model)
    _bind(loaded, {} if dims is None else dims)
    shapes.infer(loaded, shapes.Trust(hints="sizes", outputs=False), strict=True)
    graph, sizes = loaded.graph, _Sizes()
    weights = sizes.total(
        [
            *(value for part in all_graphs(loaded.graph) for value in part.initializers.values()),
            *(node.outputs[0] for node in all_nodes(graph) if _is_constant(node)),
        ]
    )
    inputs = sizes.total(value for value in graph.inputs if not value.is_initializer())
    rows = list(_rows(graph, weights + inputs, sizes))
    return PeakMemory(rows, weights, inputs, list(sizes.unknown))


def _bind(model: ir.Model, dims: Mapping[str, int | Sequence[int]]) -> None:
    if not isinstance(dims, Mapping):
        raise TypeError(f"dims must map names to sizes, not be {dims!r}")
    inputs = {v.name: v for v in model.graph.inputs if not v.is_initializer()}
    symbols = {d for v in inputs.values() for d in shape_of(v) or () if isinstance(d, str)}
    bound: dict[object, int] = {}

    def bind(symbol: object, size: int) -> None:
        if bound.setdefault(symbol, size) != size:
            raise ValueError(f"dims makes {symbol!r} both {bound[symbol]} and {size}")

    for name, given in dims.items():
        if name in inputs and isinstance(given, Sequence):
            for symbol, size in _set_shape(inputs[name], [_size(name, size) for size in given]):
                bind(symbol, size)
        elif name in symbols:
            bind(name, _size(name, given))
        else:
            raise ValueError(
                f"dims has {name!r}, but takes a size for each of {sorted(symbols)}, "
                f"or a shape for each of {list(inputs)}"
            )
    for graph in all_graphs(model.graph):
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
            if (shape := shape_of(value)) is not None:
                value.shape = ir.Shape(bound.get(dim, dim) for dim in shape)
    for input_name, value in inputs.items():
        if not _is_static(value) and dtype_name(value):
            raise ValueError(
                f"input {input_name!r} has shape {shape_text(value)}; give its "
                f"symbols a size in dims, or its whole shape as dims={{{input_name!r}: [...]}}"
            )


def _size(name: str, given: object) -> int:
    if (size := whole_number(f"dims[{name!r}]", given)) < 0:
        raise ValueError(f"dims[{name!r}] cannot be negative")
    return size


def _set_shape(value: ir.Value, sizes: list[int]) -> list[tuple[str, int]]:
    """Returns the sizes that this gives to the value's symbols."""
    declared = shape_of(value)
    pairs = list(zip(declared or (), sizes, strict=False))
    if declared is not None and (
        len(declared) != len(sizes) or any(isinstance(d, int) and d != n for d, n in pairs)
    ):
        raise ValueError(f"input {value.name!r} is {shape_text(value)}, not {sizes}")
    value.shape = ir.Shape(sizes)
    return [(dim, size) for dim, size in pairs if isinstance(dim, str)]


def _is_static(value: ir.Value) -> bool:
    shape = shape_of(value)
    return shape is not None and all(isinstance(dim, int) for dim in shape)


def _is_constant(node: ir.Node) -> bool:
    return node.op_identifier() == ("", "Constant", "")


class _Sizes:
    def __init__(self) -> None:
        self.unknown: dict[str, None] = {}

    def total(self, values: Iterable[ir.Value]) -> int:
        return sum(self._bytes(value) for value in values if value.name)

    def _bytes(self, value: ir.Value) -> int:
        if dtype_name(value) in (None, "string") or not _is_static(value):
            self.unknown[value.name or ""] = None
            return 0
        assert value.shape is not None and value.dtype is not None
        return (math.prod(value.shape.numpy()) * value.dtype.bitwidth + 7) // 8


def _rows(graph: ir.Graph, held: int, sizes: _Sizes) -> Iterator[MemoryRow]:
    nodes = [node for node in graph if not _is_constant(node)]
    last_use = {value: node for node in nodes for value in node.outputs}
    for node in nodes:
        last_use.update({value: node for value in reads(node) if value in last_use})
    freed = dict.fromkeys(nodes, 0)
    for value, node in last_use.items():
        freed[node] += 0 if value.is_graph_output() else sizes.total([value])
    for node in nodes:
        made = sizes.total(node.outputs)
        scratch, tile = _kernel_memory(node, sizes)
        shape = ", ".join(shape_text(v) for v in node.outputs if v.name)
        yield MemoryRow(
            node.name or "", node.op_type, shape, made, scratch, held + made + scratch, tile
        )
        held += made - freed[node]


def _kernel_memory(node: ir.Node, sizes: _Sizes) -> tuple[int, int]:
    """Its scratch, which for a node with subgraphs is their peak, and its tile per worker."""
    if inner := [row for part in subgraphs(node) for row in _rows(part, 0, sizes)]:
        return max(row.live_bytes for row in inner), max(row.worker_bytes for row in inner)
    operator = store.find_operator(node.domain, node.op_type)
    memory = operator.memory if operator and operator.memory else Memory()
    if operator is None or not all(_is_static(value) for value in filter(None, node.inputs)):
        return 0, memory.per_worker
    with shapes.naming(node):
        scratch = whole_number("its scratch", memory.scratch(operator.context_of(node)))
    return scratch, memory.per_worker
