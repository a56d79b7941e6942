"""Rewrites registered operators as standard nodes."""

import onnx
import onnx_ir as ir

from opwright.graph import edit, shapes
from opwright.graph.load import load, to_proto
from opwright.graph.saved_format import FORMAT_KEY
from opwright.graph.source import ModelLike
from opwright.registry import store
from opwright.registry.operator import Operator
from opwright.registry.values import all_nodes, node_label
from opwright.rewrite.emitter import Emitter


def expand(model: ModelLike) -> onnx.ModelProto:
    """The same model in standard nodes only, for any runtime."""
    graph = load(model)
    shapes.infer(graph)
    for node in all_nodes(graph.graph):
        if node.graph is None or onnx.defs.has(node.op_type, node.domain):
            continue
        operator = store.find_operator(node.domain, node.op_type)
        if operator is None or operator.decomposition is None:
            raise ValueError(f"{node_label(node)} of domain {node.domain!r} has no decomposition")
        expand_node(graph, node, operator)
    used = {"", *(node.domain for node in all_nodes(graph.graph))}
    for domain in set(graph.opset_imports) - used:
        del graph.opset_imports[domain]
    graph.metadata_props.pop(FORMAT_KEY, None)
    return to_proto(graph)


def expand_node(model: ir.Model, node: ir.Node, operator: Operator) -> None:
    """Replace a node by its decomposition, which an ongoing walk of the graph visits next."""
    opset = edit.new_emitter(model).opset
    emitter = Emitter(opset, shapes.annotating(opset))
    with shapes.naming(node):
        outputs = operator.decompose(emitter, node)
    edit.replace_node(model, node, emitter, outputs)
