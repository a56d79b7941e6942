"""Hands a run of our nodes to ONNX Runtime as one, since it takes time over each of its own."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import onnx_ir as ir
import onnxruntime as ort

from opwright import _core
from opwright.graph import edit
from opwright.registry.backends import DOMAIN
from opwright.registry.values import all_graphs, dtype_name
from opwright.rewrite.private import unlink
from opwright.runtime.plan import number_slots

# About a transformer's block. The host looks at RunOptions.terminate only between its nodes.
_MOST_NODES = 8


def needs_single_nodes(options: ort.SessionOptions) -> bool:
    """To time each one, or to run some side by side."""
    parallel = options.execution_mode != ort.ExecutionMode.ORT_SEQUENTIAL
    return bool(options.enable_profiling or parallel)


def bundle(
    graph: ir.Graph, handles: Mapping[ir.Node, _core.PreparedHandle]
) -> list[_core.PreparedHandle]:
    """Rewrite it in place, subgraphs too. The new handles must last until it has loaded."""
    runs = [(inner, nodes) for inner in all_graphs(graph) for nodes in _runs(inner, handles)]
    made = (_replace(inner, nodes, handles) for inner, nodes in runs)
    return [handle for handle in made if handle is not None]


def _runs(
    graph: ir.Graph, handles: Mapping[ir.Node, _core.PreparedHandle]
) -> Iterator[list[ir.Node]]:
    for fits, group in groupby(graph, lambda node: node in handles and _has_plain_types(node)):
        nodes = list(group) if fits else []
        for first in range(0, len(nodes) - 1, _MOST_NODES):
            yield nodes[first : first + _MOST_NODES]


def _has_plain_types(node: ir.Node) -> bool:
    """The host cannot infer a bundle's types, and would put casts around one in float16."""
    values = (value for value in (*node.inputs, *node.outputs) if value is not None and value.name)
    return all(dtype_name(value) not in (None, "float16") for value in values)


def _replace(
    graph: ir.Graph, nodes: Sequence[ir.Node], handles: Mapping[ir.Node, _core.PreparedHandle]
) -> _core.PreparedHandle | None:
    made = [value for node in nodes for value in node.outputs if value.name]
    read = dict.fromkeys(value for node in nodes for value in node.inputs)
    given = [value for value in read if value is not None and value not in made]
    results = [
        value
        for value in made
        if value.is_graph_output() or any(reader not in nodes for reader, _ in value.uses())
    ]
    if not results:
        return None
    slots = number_slots((*given, *made))
    steps = [
        (handles[node], [slots[v] for v in node.inputs], [bool(v.name) for v in node.outputs])
        for node in nodes
    ]
    handle = _core.PreparedHandle.bundle(len(given), steps, [slots[value] for value in results])
    whole = ir.Node(
        DOMAIN,
        "Bundle",
        given,
        [ir.AttrInt64("prepared", handle.id)],
        outputs=[ir.Value(name=v.name, type=v.type, shape=v.shape) for v in results],
    )
    graph.insert_after(nodes[-1], whole)
    edit.discard(nodes)
    for old, new in zip(results, whole.outputs, strict=True):
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    for node in nodes:
        unlink(node)
    return handle
