"""Works around what onnx-ir cannot hold: map types and sparse initializers."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import numpy_helper

_SET_ASIDE = "ai.opwright.set_aside"


def subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    for node in graph.node:
        for attribute in node.attribute:
            yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for subgraph in subgraphs(graph):
        yield from all_graphs(subgraph)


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
