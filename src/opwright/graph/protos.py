"""Walks a ModelProto, and mends what ONNX Runtime accepts but onnx-ir cannot hold.

A node's repeated fields are sliced, since protobuf takes longer to iterate one than to copy it.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

_Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto

_SET_ASIDE = "ai.opwright.set_aside"
_KIND = onnx.AttributeProto
_PLAIN_KINDS = {_KIND.FLOAT, _KIND.INT, _KIND.STRING, _KIND.FLOATS, _KIND.INTS, _KIND.STRINGS}


def _attributes(body: _Body) -> Iterator[tuple[str, onnx.AttributeProto]]:
    """Those that may hold a tensor or a graph, each with its node's operator."""
    for node in body.node:
        for attribute in node.attribute[:]:
            if attribute.type not in _PLAIN_KINDS:
                yield node.op_type, attribute
    if isinstance(body, onnx.FunctionProto):
        yield from (("", attribute) for attribute in body.attribute_proto)


def subgraphs(body: _Body) -> Iterator[onnx.GraphProto]:
    for _, attribute in _attributes(body):
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs[:]


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for subgraph in subgraphs(graph):
        yield from all_graphs(subgraph)


def _bodies(model: onnx.ModelProto) -> Iterator[tuple[_Body, bool]]:
    """Each with whether it is the model's graph or lies inside that."""
    yield from ((graph, True) for graph in all_graphs(model.graph))
    others = [graph for t in model.training_info for graph in (t.initialization, t.algorithm)]
    for function in model.functions:
        yield function, False
        others += subgraphs(function)
    yield from ((graph, False) for other in others for graph in all_graphs(other))


def all_tensors(model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, bool]]:
    """Every tensor, and whether it is a weight: an initializer or a Constant of the graph.

    ONNX Runtime reads only those from the model's folder.
    """
    for body, in_graph in _bodies(model):
        sparse: list[onnx.SparseTensorProto] = []
        if isinstance(body, onnx.GraphProto):
            yield from ((tensor, in_graph) for tensor in body.initializer)
            sparse += body.sparse_initializer
        for op_type, attribute in _attributes(body):
            if attribute.HasField("t"):
                yield attribute.t, in_graph and op_type == "Constant"
                continue
            yield from ((tensor, False) for tensor in attribute.tensors)
            sparse += attribute.sparse_tensors
            if attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
        yield from ((part, False) for each in sparse for part in (each.values, each.indices))


def mend_text(model: onnx.ModelProto) -> None:
    """Spell out the bytes of names that are not UTF-8. Protobuf hands those over as bytes."""
    _mend_fields(model, skipped=("graph", "functions", "training_info"))
    for body, _ in _bodies(model):
        _mend_fields(body, skipped=("node", "initializer", "sparse_initializer", "value_info"))
        for item in (*body.value_info, *getattr(body, "initializer", ())):
            if bytes in (type(item.name), type(item.doc_string)):
                _mend_fields(item)
        for node in body.node:
            texts = (node.name, node.doc_string, node.op_type, node.domain, *node.output[:])
            if bytes in map(type, (*texts, *node.input[:])):
                _mend_fields(node, skipped=("attribute",))
            for entry in node.metadata_props[:]:
                _mend_fields(entry)


def _mend_fields(message: Any, skipped: tuple[str, ...] = ()) -> None:
    for field, value in message.ListFields():
        if field.name in skipped:
            continue
        if field.type == field.TYPE_MESSAGE:
            for child in [value] if hasattr(value, "ListFields") else value:
                _mend_fields(child)
        elif field.type != field.TYPE_STRING or isinstance(value, str):
            continue
        elif isinstance(value, bytes):
            setattr(message, field.name, _spelled(value))
        elif bytes in map(type, value):
            value[:] = list(map(_spelled, value))


def _spelled(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


def require_definitions(graph: onnx.GraphProto, label: str, *outer: set[str]) -> None:
    """Raise a ValueError for a value that is read but never made."""
    defined = {"", *(name for node in graph.node for name in node.output[:])}
    defined.update(info.name for info in graph.input)
    defined.update(tensor.name for tensor in graph.initializer)
    defined.update(sparse.values.name for sparse in graph.sparse_initializer)

    def require(name: str, reader: str) -> None:
        if not any(name in scope for scope in outer):
            raise ValueError(f"{label} is damaged: {reader} {name!r}, which nothing defines")

    for node in graph.node:
        for name in sorted({*node.input[:]} - defined):
            require(name, f"{node.op_type} node{f' {node.name!r}' if node.name else ''} reads")
    for info in graph.output:
        if info.name not in defined:
            require(info.name, "it has the output")
    for subgraph in subgraphs(graph):
        require_definitions(subgraph, label, defined, *outer)


def keep_inputs_as_declared(graph: onnx.GraphProto) -> None:
    """onnx-ir lets any other declaration of an input's name override the input's own."""
    inputs = {info.name: info for info in graph.input if info.HasField("type")}
    for info in (*graph.output, *graph.value_info):
        if info.name in inputs:
            info.type.CopyFrom(inputs[info.name].type)


def merge_standard_imports(model: onnx.ModelProto) -> None:
    """The standard domain has two names. Of several imports, ONNX Runtime takes the last."""
    owners: list[onnx.ModelProto | onnx.FunctionProto] = [model, *model.functions]
    for owner in owners:
        versions = {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in owner.opset_import
        }
        owner.ClearField("opset_import")
        for domain, version in versions.items():
            owner.opset_import.add(domain=domain, version=version)


def _types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    for graph in all_graphs(model.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            if not info.type.HasField("tensor_type"):
                yield info.type


def _holds_map(type_proto: onnx.TypeProto) -> bool:
    kind = type_proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _holds_map(getattr(type_proto, kind).elem_type)
    return bool(kind == "map_type")


def set_maps_aside(model: onnx.ModelProto) -> None:
    """Wrap each map type in an opaque one, which passes through every rewrite unharmed."""
    for type_proto in _types(model):
        if _holds_map(type_proto):
            wrapped = type_proto.SerializeToString().hex()
            type_proto.opaque_type.domain, type_proto.opaque_type.name = _SET_ASIDE, wrapped


def restore_maps(model: onnx.ModelProto) -> None:
    for type_proto in _types(model):
        if type_proto.opaque_type.domain == _SET_ASIDE:
            type_proto.ParseFromString(bytes.fromhex(type_proto.opaque_type.name))


def densify(model: onnx.ModelProto) -> None:
    for graph in all_graphs(model.graph):
        for sparse in graph.sparse_initializer:
            values, indices = map(numpy_helper.to_array, (sparse.values, sparse.indices))
            dense = np.zeros(sparse.dims, values.dtype)
            if indices.ndim == 1:
                dense.reshape(-1)[indices] = values
            else:
                dense[tuple(indices.T)] = values
            graph.initializer.append(numpy_helper.from_array(dense, sparse.values.name))
        graph.ClearField("sparse_initializer")


def share_constants(graph: onnx.GraphProto) -> None:
    """Keep one of equal Constant nodes. They are a quarter of some exports' nodes."""
    nodes = list(graph.node)
    made = [name for node in nodes for name in node.output[:] if name]
    made += {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
    if len(set(made)) < len(made) or any(subgraphs(graph)):
        return  # a name may then mean two things
    outputs = {info.name for info in graph.output}
    first: dict[bytes, str] = {}
    twins: dict[str, str] = {}
    dropped = []
    for index, node in enumerate(nodes):
        if node.op_type != "Constant" or node.domain or node.input:
            continue
        if len(node.attribute) == len(node.output) == 1 and (name := node.output[0]):
            twin = first.setdefault(node.attribute[0].SerializeToString(), name)
            if twin != name and name not in outputs:
                twins[name] = twin
                dropped.append(index)
    for node in nodes if twins else ():
        if not twins.keys().isdisjoint(names := node.input[:]):
            node.input[:] = [twins.get(name, name) for name in names]
    for index in reversed(dropped):
        del graph.node[index]
