"""From a user's model to onnx-ir, and back."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from opwright.graph import host, protos, saved_format
from opwright.graph.source import ModelLike, read_source
from opwright.graph.weights import Blobs, attach_weights, locate_weights
from opwright.registry.values import all_graphs, all_nodes


class UnrepresentableModel(ValueError):
    """onnx-ir cannot hold this model, though ONNX Runtime may well run it."""


def load(model: ModelLike) -> ir.Model:
    """A private, sorted copy with its local functions inlined. The weights stay where they are."""
    source = read_source(model)
    if source.is_ort_format:
        raise ValueError(
            f"{source.label} is in ONNX Runtime's own format, which a Session can run but "
            "nothing can analyse; pass the .onnx file that it was made from"
        )
    proto = source.outline()
    return from_proto(proto, source.label, locate_weights(proto, source))


def from_proto(proto: onnx.ModelProto, label: str, blobs: Blobs) -> ir.Model:
    """Takes over an outline whose weights have been located."""
    protos.require_definitions(proto.graph, label)
    try:
        protos.merge_standard_imports(proto)
        protos.keep_inputs_as_declared(proto.graph)
        protos.set_maps_aside(proto)
        protos.densify(proto)
        model = ir.serde.deserialize_model(proto)
        if model.functions:
            _align_function_opsets(model)
            InlinePass()(model)
        if not _is_sorted(model.graph):
            model.graph.sort()
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise UnrepresentableModel(f"{label} cannot be analysed: {cause}") from error
    if model.ir_version < 4:
        # Before version 4 every initializer had to be listed as an input, and none could be fed.
        for graph in all_graphs(model.graph):
            fed = [value for value in graph.inputs if not value.is_initializer()]
            graph.inputs.clear()
            graph.inputs.extend(fed)
        model.ir_version = 4
    attach_weights(model, blobs)
    for domain in sorted({node.domain for node in all_nodes(model.graph)} - {*model.opset_imports}):
        model.opset_imports[domain] = _newest_version(domain)  # as ONNX Runtime assumes
    saved_format.reopen(model, label)
    fix_names(model)
    return model


def _newest_version(domain: str) -> int:
    if not domain:
        return host.newest_opset()
    return max(
        (s.since_version for s in onnx.defs.get_all_schemas() if s.domain == domain), default=1
    )


def _is_sorted(graph: ir.Graph) -> bool:
    seen: set[ir.Node | None] = {None}
    for node in all_nodes(graph):
        if not seen.issuperset(value.producer() for value in node.inputs if value is not None):
            return False
        seen.add(node)
    return True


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
            nodes = (node for node in all_nodes(function) if node.domain == domain)
            if own == shared or all(version(n, own) == version(n, shared) for n in nodes):
                function.opset_imports[domain] = shared


def serialize(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    protos.restore_maps(proto)
    return proto


def fix_names(model: ir.Model) -> None:
    """Make names unique again after a rewrite. The model's inputs and outputs keep theirs.

    onnx-ir's own pass copies every outer name for each subgraph, which is quadratic.
    """
    values = [*model.graph.inputs, *model.graph.outputs]
    nodes: list[ir.Node] = []
    for graph in all_graphs(model.graph):
        values += [*graph.inputs, *graph.initializers.values()]
        # An empty name marks an optional output that is not wanted.
        values += [value for node in graph for value in node.outputs if value.name != ""]
        nodes += graph
    _make_unique({value: value.name or "value" for value in values})
    _make_unique({node: node.name or node.op_type for node in nodes})


def _make_unique(wanted: dict[Any, str]) -> None:
    for item, name in zip(wanted, unique_names(wanted.values()), strict=True):
        if item.name != name:
            item.name = name


def unique_names(wanted: Collection[str]) -> Iterator[str]:
    reserved, given = set(wanted), set()
    suffixes: defaultdict[str, Iterator[int]] = defaultdict(lambda: count(1))
    for name in wanted:
        if name in given:
            candidates = (f"{name}_{suffix}" for suffix in suffixes[name])
            name = next(free for free in candidates if free not in reserved and free not in given)
        given.add(name)
        yield name


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A self-contained ModelProto, to hand to the user."""
    fix_names(model)
    return serialize(model)
