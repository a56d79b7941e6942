"""Replaces nodes in a graph, and clears away what that leaves unused."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from opwright.graph.shapes import infer_node
from opwright.registry import store
from opwright.registry.emitter import Emitter
from opwright.registry.values import subgraphs

_ORIGINS = "opwright.origins"


def new_emitter(model: ir.Model) -> Emitter:
    # A model of custom nodes alone imports no standard opset. Any ONNX Runtime loads this one.
    return Emitter(model.opset_imports.get("", 17))


def origins(node: ir.Node) -> list[str]:
    """The operators of the user's model that this node stands for."""
    return history([node]) or [node.op_type]


def history(nodes: Iterable[ir.Node]) -> list[str]:
    """The same for several nodes, of which those that a rewrite added as glue stand for nothing."""
    return [op_type for node in nodes for op_type in node.meta.get(_ORIGINS, [node.op_type])]


def _opsets_with(model: ir.Model, emitter: Emitter) -> Mapping[str, int]:
    opsets = dict(model.opset_imports)
    for node in emitter.nodes:
        operator = store.find_operator(node.domain, node.op_type)
        version = operator.schema.since if operator and operator.schema else 1
        opsets.setdefault(node.domain, version if node.domain else emitter.opset)
    return opsets


def annotate(model: ir.Model, emitter: Emitter) -> None:
    """Give types and shapes to nodes that are not in the graph yet."""
    opsets = _opsets_with(model, emitter)
    for node in emitter.nodes:
        infer_node(node, opsets)


def discard(nodes: Iterable[ir.Node]) -> None:
    """Make nodes stop counting as readers of their inputs."""
    for node in nodes:
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
        for graph in subgraphs(node):
            discard(graph)


def replace(
    model: ir.Model,
    old_nodes: Sequence[ir.Node],
    old_values: Sequence[ir.Value],
    emitter: Emitter,
    new_values: Sequence[ir.Value],
) -> None:
    """Put the emitter's nodes where the first of ``old_nodes``, the graph's last of them, is."""
    last = old_nodes[0]
    graph = last.graph
    assert graph is not None
    made = set(emitter.nodes)
    # A value that exists already cannot take over an output's name.
    new_values = [v if v.producer() in made else emitter.Identity(v) for v in new_values]
    model.opset_imports.update(_opsets_with(model, emitter))

    _pass_on_identity(old_nodes, emitter.nodes)
    for old, new in zip(old_values, new_values, strict=True):
        new.name = old.name
        new.type = old.type or new.type
        new.shape = old.shape if new.shape is None else new.shape
        if old.is_graph_output():  # keeps what the model declares
            new.shape, new.doc_string = old.shape, old.doc_string
            new.metadata_props.update(old.metadata_props)
        while old.is_graph_output():
            graph.outputs[graph.outputs.index(old)] = new
        old.replace_all_uses_with(new)
    graph.insert_after(last, emitter.nodes)
    prune(old_nodes)


def _pass_on_identity(old_nodes: Sequence[ir.Node], new_nodes: Sequence[ir.Node]) -> None:
    """Names and origins, by which ``explain()`` speaks of the user's own nodes."""
    last, namesakes = old_nodes[0], {node.op_type: node for node in old_nodes}
    absorbed, custom = list(reversed(old_nodes)), []
    for node in new_nodes:
        node.name, node.meta[_ORIGINS] = f"{last.name}/{node.op_type}", []
        operator = store.find_operator(node.domain, node.op_type)
        if operator is None:
            continue
        if node.domain:
            custom.append(node)
        elif operator.backends and (old := namesakes.get(node.op_type)) in absorbed:
            node.name, node.meta[_ORIGINS] = old.name, history([old])
            absorbed.remove(old)
    for node in custom:
        node.name, node.meta[_ORIGINS] = namesakes.get(node.op_type, last).name, history(absorbed)


def prune(nodes: Iterable[ir.Node]) -> None:
    """Remove those of these nodes that nothing reads, and then whatever only they read."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.graph is None or any(is_read(value) for value in node.outputs):
            continue
        read = [
            *node.inputs,
            *(v for g in subgraphs(node) for n in g.all_nodes() for v in n.inputs),
        ]
        discard([node])
        node.graph._nodes.remove(node)  # Graph.remove would walk all the graph's outputs each time
        node.graph = None
        for value in filter(None, read):
            pending.extend(release(value))


def readers(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    return value._uses  # uses() would copy a long list


def is_read(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(readers(value))


def release(value: ir.Value) -> list[ir.Node]:
    """Drop an initializer that nothing reads any more; return a producer that may now be unused."""
    if value.is_initializer() and not value.is_graph_input() and not is_read(value):
        assert value.graph is not None and value.name is not None
        del value.graph.initializers[value.name]
    producer = value.producer()
    return [producer] if producer else []


def insert_cast(model: ir.Model, value: ir.Value, dtype: ir.DataType) -> ir.Value:
    """A Cast placed where the value is made, so that every reader of the value can use it."""
    model.opset_imports.setdefault("", new_emitter(model).opset)
    name = f"{value.name}/{dtype.short_name()}"
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    cast = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result], name=name)
    graph, producer = value.graph, value.producer()
    assert graph is not None
    if producer is not None:
        graph.insert_after(producer, cast)
    elif len(graph):
        graph.insert_before(graph[0], cast)
    else:
        graph.append(cast)
    return result
