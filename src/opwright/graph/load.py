"""From a user's model to onnx-ir, and back."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from opwright.graph import protos, saved_format
from opwright.graph.source import ModelLike, Source, read_source
from opwright.graph.weights import check_inline_weights, locate_weights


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
            _align_function_opsets(model)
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


def _align_function_opsets(model: ir.Model) -> None:
    """Inlining needs one opset. A function may take the model's if no operator of it differs."""

    def version(node: ir.Node, opset: int) -> int | None:
        known = onnx.defs.has(node.op_type, opset, node.domain)
        return (
            onnx.defs.get_schema(node.op_type, opset, node.domain).since_version if known else None
        )

    for function in model.functions.values():
        for domain, own in list(function.opset_imports.items()):
            shared = model.opset_imports.setdefault(domain, own)
            nodes = (node for node in function.all_nodes() if node.domain == domain)
            if own == shared or all(version(n, own) == version(n, shared) for n in nodes):
                function.opset_imports[domain] = shared


def serialize(model: ir.Model) -> onnx.ModelProto:
    """As it stands: external tensors stay references, relative to the source's folder."""
    proto = ir.serde.serialize_model(model)
    protos.restore_maps(proto)
    return proto


def fix_names(model: ir.Model) -> None:
    """Make names unique again after a rewrite. The model's inputs and outputs keep theirs.

    onnx-ir's own pass copies every outer name for each subgraph, which is quadratic.
    """
    values = [*model.graph.inputs, *model.graph.outputs]
    nodes: list[ir.Node] = []
    for graph in model.graphs():
        values += [*graph.inputs, *graph.initializers.values()]
        # An empty name marks an optional output that is not wanted.
        values += [value for node in graph for value in node.outputs if value.name != ""]
        nodes += graph
    _make_unique({value: value.name or "value" for value in values})
    _make_unique({node: node.name or node.op_type for node in nodes})


def _make_unique(wanted: dict[Any, str]) -> None:
    reserved, given = set(wanted.values()), set()
    suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))
    for item, name in wanted.items():
        if name in given:
            candidates = (f"{name}_{suffix}" for suffix in suffixes[name])
            name = next(free for free in candidates if free not in reserved and free not in given)
        given.add(name)
        if item.name != name:
            item.name = name


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A self-contained ModelProto, to hand to the user."""
    fix_names(model)
    ir.external_data.load_to_model(model)
    return serialize(model)
