"""Tells from its operators alone that a model has nothing for us, which spares it the analysis."""

from collections.abc import Iterable, Iterator

import onnx

from opwright.graph import hazards
from opwright.graph.protos import all_tensors, subgraphs
from opwright.registry import store
from opwright.registry.backends import DOMAIN, ML_DOMAIN
from opwright.registry.operator import NEWEST_OPSET
from opwright.rewrite.fusion import Fusion
from opwright.rewrite.patterns import Search

_HALF = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
# ONNX Runtime's optimiser draws nothing from the declared shapes of these.
_INDIFFERENT = ("Cast", "Identity")


def needs_analysis(model: onnx.ModelProto) -> bool:
    graph = model.graph
    if model.functions or any(True for _ in subgraphs(graph)):
        return True
    kinds = {("" if node.domain == "ai.onnx" else node.domain, node.op_type) for node in graph.node}
    names = {op_type for _, op_type in kinds}
    for domain, op_type in kinds:
        operator = store.find_operator(domain, op_type)
        if domain == DOMAIN or (operator and (operator.backends or operator.schema)):
            return True
    plain = all(domain == ML_DOMAIN or op_type in _INDIFFERENT for domain, op_type in kinds)
    outputs = {info.name for info in graph.output}
    read_output = any(not outputs.isdisjoint(node.input) for node in graph.node)
    if (graph.value_info or read_output or _fixes_an_open_size(graph)) and not plain:
        return True  # a declared shape may be stale
    if _has_half(model) or any(names >= trigger for trigger in hazards.TRIGGERS):
        return True
    fusions: Iterator[Fusion] = (
        fusion for operator in store.all_operators() for fusion in operator.fusions
    )
    if plain:  # no pattern of ours is, and looking into them takes longer than a forest loads
        fusions = (f for f in fusions if store.is_users(f) or isinstance(f.finder, Search))
    # Normalising can turn any view into a Reshape. A user is told of near misses too.
    return any(
        fusion.finder.could_match({*names, "Reshape"}) or (not plain and store.is_users(fusion))
        for fusion in fusions
    )


def _fixes_an_open_size(graph: onnx.GraphProto) -> bool:
    """ONNX Runtime merges Reshapes into one to an output's declared shape, if that is fixed."""

    def is_fixed(info: onnx.ValueInfoProto) -> bool:
        tensor = info.type.tensor_type
        return tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim)

    return any(map(is_fixed, graph.output)) and not all(map(is_fixed, graph.input))


def _has_half(model: onnx.ModelProto) -> bool:
    graph = model.graph
    types = {info.type.tensor_type.elem_type for info in (*graph.input, *graph.output)}
    types |= {tensor.data_type for tensor, _ in all_tensors(model)}
    types |= {
        attribute.i
        for node in graph.node
        for attribute in node.attribute
        if attribute.name in ("to", "dtype", "output_dtype")
    }
    return not types.isdisjoint(_HALF)


def why_too_new(opsets: Iterable[tuple[str, int]]) -> str | None:
    for domain, version in opsets:
        if domain in ("", "ai.onnx") and version > NEWEST_OPSET:
            return (
                f"opset {version} is newer than {NEWEST_OPSET}, the last that opwright knows here"
            )
    return None
