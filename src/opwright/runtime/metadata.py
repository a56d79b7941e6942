from typing import Any, TypeAlias

import onnx
from onnx import helper

from opwright.graph.host import open_plain
from opwright.graph.source import Source

ModelMetadata: TypeAlias = Any
"""ONNX Runtime's, which only a session of its own can make."""


def metadata_of(source: Source) -> ModelMetadata:
    if source.is_ort_format:
        return open_plain(source.data).get_modelmeta()
    proto, model = source.sketch()[0], trivial_model()
    for name in ("producer_name", "domain", "doc_string", "model_version"):
        if proto.HasField(name):
            setattr(model, name, getattr(proto, name))
    model.graph.name, model.graph.doc_string = proto.graph.name, proto.graph.doc_string
    model.metadata_props.extend(proto.metadata_props)
    return open_plain(model.SerializeToString()).get_modelmeta()


def trivial_model() -> onnx.ModelProto:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "trivial", [x], [y])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
