"""Replaces nodes in a graph, and clears away what that leaves unused."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from opwright.graph.shapes import infer_node
from opwright.graph.shapes.contents import RESHAPING
from opwright.graph.shapes.questions import form_of
from opwright.registry import store
from opwright.registry.backends import DOMAIN
from opwright.registry.values import is_kept_exact, mark_exact, reads, shape_of, subgraphs
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.private import readers, unlink

_ANNOTATED = "opwright.annotated"
_ORIGINS = "opwright.origins"
_SUCCESSOR = "opwright.successor"
_SPEAKS_FOR = "opwright.speaks_for"
_OUR_CAST = "opwright.changes_width"


def new_emitter(model: ir.Model) -> Emitter:
    # A model of custom nodes alone imports no standard opset. Any ONNX Runtime loads this one.
    return Emitter(model.opset_imports.get("", 17))


def origins(node: ir.Node) -> list[str]:
    """The operators of the user's model that this node stands for."""
    return history([node]) or [node.op_type]


def users_name(node: ir.Node) -> str:
    """Its name, or that of the user's node if several of ours do that one's work."""
    name: str | None = node.meta.get(_SPEAKS_FOR)
    return name or node.name or ""


def mark_as_glue(node: ir.Node) -> None:
    node.meta[_ORIGINS] = []


def add_glue(model: ir.Model, emitter: Emitter, prefix: str) -> None:
    """Puts nodes that the main graph already reads in their places, and drops any unread ones."""
    for node in emitter.nodes:
        node.name = f"{prefix}/{node.op_type}"
        mark_as_glue(node)
    model.opset_imports.setdefault("", emitter.opset)
    model.graph.extend(emitter.nodes)
    model.graph.sort()
    prune(emitter.nodes)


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
    known: dict[Hashable, list[tuple[Any, ir.Shape | None]]] = model.meta.setdefault(_ANNOTATED, {})
    for node in emitter.nodes:
        if node.domain != DOMAIN or any(value.type or value.shape for value in node.outputs):
            infer_node(node, opsets)
            continue
        # Our rules see only types and shapes, and each layer has the same.
        question = form_of(node), *[v and (v.dtype, shape_of(v)) for v in node.inputs]
        if question not in known:
            infer_node(node, opsets)
            known[question] = [(value.type, value.shape) for value in node.outputs]
        for value, (kind, shape) in zip(node.outputs, known[question], strict=True):
            value.type, value.shape = kind and ir.TensorType(kind.dtype), shape


def discard(nodes: Iterable[ir.Node]) -> None:
    """Make nodes stop counting as readers of their inputs."""
    for node in nodes:
        for index, value in enumerate(node.inputs):
            if value is not None:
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
    made = set(emitter.nodes)
    # A value that exists already cannot take over an output's name.
    new_values = [v if v.producer() in made else emitter.Identity(v) for v in new_values]
    model.opset_imports.update(_opsets_with(model, emitter))

    _pass_on_identity(old_nodes, emitter)
    for old, new in zip(old_values, new_values, strict=True):
        new.name = old.name
        new.type = old.type or new.type
        new.shape = _better_known(new.shape, old.shape)
        redirect(old, new)
    assert last.graph is not None
    last.graph.insert_after(last, emitter.nodes)
    prune(old_nodes)


def _better_known(new: ir.Shape | None, old: ir.Shape | None) -> ir.Shape | None:
    if new is None or old is None or len(new) != len(old):
        return old if new is None else new
    return ir.Shape([(old if new.is_unknown_dim(axis) else new)[axis] for axis in range(len(new))])


def replace_node(
    model: ir.Model, node: ir.Node, emitter: Emitter, results: Sequence[ir.Value | None]
) -> None:
    """``results`` need only have the outputs that are read."""
    pairs = [
        (old, new) for old, new in zip(node.outputs, results, strict=False) if new and old.name
    ]
    replace(model, [node], [old for old, _ in pairs], emitter, [new for _, new in pairs])
    prune(emitter.nodes)


def rewrite_as(
    node: ir.Node, emitter: Emitter, results: Sequence[ir.Value], *, same_layout: bool
) -> None:
    """Puts standard nodes in another's place, which carry on those that ``successors`` name.

    With none named, the last carries on this one. A result in a new layout is not the user's.
    """
    successors = emitter.successors or {emitter.nodes[-1]: node}
    for new in emitter.nodes:
        if old := successors.get(new):
            new.name = old.name
            new.meta.update({**old.meta, _ORIGINS: history([old])})
        else:
            new.name = f"{node.name}/{new.op_type}"
            mark_as_glue(new)
    assert node.graph is not None
    node.graph.insert_before(node, emitter.nodes)
    for value, result in zip(node.outputs, results, strict=True):
        result.name = value.name
        result.type = value.type
        redirect(value, result)
        if not same_layout:
            del value.meta[_SUCCESSOR]
    prune([node])


def copy_description(old: ir.Value, new: ir.Value) -> None:
    new.shape, new.doc_string = old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    new.meta.update(old.meta)


def redirect(old: ir.Value, new: ir.Value) -> None:
    """Let ``new`` serve wherever ``old`` did. An output keeps its name and declaration."""
    if old.is_graph_output():
        assert old.graph is not None
        new.name = old.name
        copy_description(old, new)
        outputs = old.graph.outputs
        while old.is_graph_output():
            outputs[outputs.index(old)] = new
    for reader, index in old.uses():
        reader.replace_input_with(index, new)
    old.meta[_SUCCESSOR] = new


def replace_output(old: ir.Value, new: ir.Value) -> None:
    """If ``old`` is an output, ``new`` takes its place and name there. Its readers keep it."""
    if old.graph is None or not old.is_graph_output():
        return
    new.name, old.name = old.name, new.name
    copy_description(old, new)
    outputs = old.graph.outputs
    while old.is_graph_output():
        outputs[outputs.index(old)] = new


def successor(value: ir.Value) -> ir.Value | None:
    """What holds a value of the user's model after every rewrite. None if nothing does."""
    while _SUCCESSOR in value.meta:
        value = value.meta[_SUCCESSOR]
    producer = value.producer()
    exists = producer.graph is not None if producer else value.graph is not None
    return value if exists else None


def bypass(node: ir.Node, source: ir.Value) -> None:
    """Remove a node whose result is ``source``, unless an output needs it for its name."""
    result, producer = node.outputs[0], source.producer()
    if result.is_graph_output():
        takes_name = producer and producer.graph is node.graph and not source.is_graph_output()
        if not takes_name:
            return
    source.type = source.type or result.type
    redirect(result, source)
    prune([node])


def new_constant(graph: ir.Graph, tensor: ir.TensorProtocol, name: str) -> ir.Value:
    shape = ir.Shape(tensor.shape.numpy())
    while name in graph.initializers:
        name += "'"
    value = ir.Value(name=name, type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
    graph.register_initializer(value)
    return value


def make_constant(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    """Put an initializer in the place of a node's result."""
    assert value.graph is not None and not value.is_graph_output()
    redirect(value, new_constant(value.graph, tensor, value.name or "constant"))
    prune(filter(None, [value.producer()]))


def _pass_on_identity(old_nodes: Sequence[ir.Node], emitter: Emitter) -> None:
    """Names and origins, by which ``explain()`` speaks of the user's own nodes."""
    last, namesakes = old_nodes[0], {node.op_type: node for node in old_nodes}
    namesakes |= emitter.namesakes
    absorbed, custom = list(reversed(old_nodes)), []
    for node in emitter.nodes:
        node.name, node.meta[_ORIGINS] = f"{last.name}/{node.op_type}", []
        node.meta[_SPEAKS_FOR] = users_name(last)
        # A Transpose has no precision, and would pass the mark on to what it next fuses with.
        if any(map(is_kept_exact, old_nodes)) and node.op_type != "Transpose":
            mark_exact(node)
        operator = store.find_operator(node.domain, node.op_type)
        if operator is None:
            continue
        old = emitter.successors.get(node, None if node.domain else namesakes.get(node.op_type))
        if node.domain and old is None:
            custom.append(node)
        elif operator.backends and old in absorbed:
            node.name, node.meta[_ORIGINS] = old.name, history([old])
            node.meta[_SPEAKS_FOR] = users_name(old)
            absorbed.remove(old)
    kinds = {node.op_type for node in custom}
    for node in custom:
        own = [old for old in absorbed if old.op_type == node.op_type or old.op_type not in kinds]
        heir = namesakes.get(node.op_type, last)
        node.meta[_ORIGINS], node.meta[_SPEAKS_FOR] = history(own), users_name(heir)
        if node.op_type in namesakes or node is custom[-1]:
            node.name = heir.name


def prune(nodes: Iterable[ir.Node]) -> None:
    """Remove those of these nodes that nothing reads, and then whatever only they read."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node.graph is None or any(is_read(value) for value in node.outputs):
            continue
        read = list(reads(node))
        discard([node])
        unlink(node)
        for value in read:
            pending.extend(release(value))


def is_read(value: ir.Value) -> bool:
    return value.is_graph_output() or bool(readers(value))


def through_views(value: ir.Value) -> Iterator[ir.Value]:
    """The value, and those that are only another shape of it."""
    yield value
    for reader, index in value.uses():
        if index == 0 and not reader.domain and reader.op_type in RESHAPING:
            yield from through_views(reader.outputs[0])


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    made = (value for node in graph for value in node.outputs)
    return {v.name: v for v in (*graph.inputs, *graph.initializers.values(), *made) if v.name}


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
    cast.meta[_OUR_CAST] = True
    graph, producer = value.graph, value.producer()
    assert graph is not None
    if producer is not None:
        graph.insert_after(producer, cast)
    elif len(graph):
        graph.insert_before(graph[0], cast)
    else:
        graph.append(cast)
    return result


def is_inserted_cast(node: ir.Node) -> bool:
    return node.op_type == "Cast" and _OUR_CAST in node.meta
