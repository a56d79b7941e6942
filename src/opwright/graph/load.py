"""From a user's model to onnx-ir, and back."""

from pathlib import Path

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, NameFixPass

from opwright.graph import protos, saved_format
from opwright.graph.source import ModelLike, Source, read_source
from opwright.graph.weights import check_inline_weights, locate_weights

FORMAT_KEY = saved_format.FORMAT_KEY


class UnrepresentableModel(ValueError):
    """onnx-ir cannot hold this model, though ONNX Runtime may well run it."""


def load(model: ModelLike | Source) -> ir.Model:
    """A private, sorted copy with its local functions inlined. External data stays on disk."""
    source = read_source(model)
    proto = source.parse()
    return from_proto(proto, source, locate_weights(proto, source))


def from_proto(proto: onnx.ModelProto, source: Source, weights_folder: Path | None) -> ir.Model:
    """Takes the proto over."""
    check_inline_weights(proto, source)
    try:
        protos.set_maps_aside(proto)
        protos.densify(proto)
        model = ir.serde.deserialize_model(proto)
        if "ai.onnx" in model.opset_imports:
            model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
        if model.functions:
            InlinePass()(model)
        model.graph.sort()
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise UnrepresentableModel(f"{source.label} cannot be analysed: {cause}") from error
    if model.ir_version < 4:
        # Before version 4 every initializer had to be listed as an input, and none could be fed.
        fed = [value for value in model.graph.inputs if not value.is_initializer()]
        model.graph.inputs.clear()
        model.graph.inputs.extend(fed)
        model.ir_version = 4
    saved_format.reopen(model, source.label)
    if weights_folder:
        ir.external_data.set_base_dir(model.graph, weights_folder)
    return model


def serialize(model: ir.Model) -> onnx.ModelProto:
    """As it stands: external tensors stay references, relative to the source's folder."""
    proto = ir.serde.serialize_model(model)
    protos.restore_maps(proto)
    return proto


def fix_names(model: ir.Model) -> None:
    """Make names unique again after a rewrite. Inputs and outputs keep theirs."""
    NameFixPass()(model)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A self-contained ModelProto, to hand to the user."""
    fix_names(model)
    ir.external_data.load_to_model(model)
    return serialize(model)
