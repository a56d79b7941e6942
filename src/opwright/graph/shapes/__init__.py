"""Carries types and shapes through standard and registered operators alike."""

from collections.abc import Callable, Mapping

import onnx_ir as ir

from opwright.graph.shapes.facts import Fact, fact_of_tensor
from opwright.graph.shapes.inference import NO_TRUST, Inference, Trust, contradict
from opwright.graph.shapes.nodes import Constraint, MalformedNode, NodeInference, naming
from opwright.registry import lookup
from opwright.registry.values import dtype_name, has_subgraphs, shape_of
from opwright.rewrite.constants import constant_tensor

__all__ = [
    "NO_TRUST",
    "Constraint",
    "Inference",
    "MalformedNode",
    "Trust",
    "annotating",
    "contradict",
    "infer",
    "infer_node",
    "naming",
]


def infer(model: ir.Model, trust: Trust | None = None, *, strict: bool = False) -> Inference:
    """Only if ``strict`` are standard nodes and the outputs' declared shapes judged too."""
    return Inference(model, trust or Trust(), strict)


def infer_node(
    node: ir.Node, opsets: Mapping[str, int], *, strict: bool = False
) -> list[Constraint]:
    """Annotate a new node's outputs from what its inputs show."""
    if has_subgraphs(node):
        return []
    inference = NodeInference(opsets, strict)
    symbols = inference.symbols

    def fact(value: ir.Value) -> Fact:
        if (tensor := constant_tensor(value)) is not None:
            return fact_of_tensor(tensor)
        shape = shape_of(value)
        sizes = (
            dim if isinstance(dim, int) else symbols.named(dim) if dim else symbols.new()
            for dim in shape or ()
        )
        return Fact(
            value.dtype if dtype_name(value) else None, None if shape is None else tuple(sizes)
        )

    results = inference.outputs(node, [fact(value) if value else None for value in node.inputs])
    for value, result in zip(node.outputs, results, strict=False):
        if value.type is None and result.dtype is not None:
            value.type = ir.TensorType(result.dtype)
        if result.shape is not None and dtype_name(value):
            inference.show(value, list(map(inference.spelled, result.shape)))
    return list(inference.constraints)


def annotating(opset: int) -> Callable[[ir.Node], object]:
    """For an Emitter that rules write to: checks each new node, and infers its outputs at once."""

    def annotate(node: ir.Node) -> None:
        with naming(node):
            schema = lookup.schema(node.op_type, node.domain, None if node.domain else opset)
            schema.check_arity(node)
            schema.check_attributes(node)
        infer_node(node, {"": opset})

    return annotate
