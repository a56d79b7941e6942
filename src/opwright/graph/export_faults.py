"""Graphs that are known not to mean what their authors meant. We run them as they are, and warn."""

from collections.abc import Iterator

import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.values import all_nodes
from opwright.rewrite.constants import scalar

_UNIFORM_VOTES = (
    "this model negates its neighbours' distances and then clamps them from below, so they all get "
    "the same weight: skl2onnx exports weights='distance' that way, and the predictions are those "
    "of weights='uniform'"
)


def export_faults(model: ir.Model) -> list[str]:
    searches = (
        node
        for node in all_nodes(model.graph)
        if node.op_identifier() == (DOMAIN, "NearestNeighbors", "")
        and node.attributes.get_string("metric", "") != "inner_product"
    )
    return [_UNIFORM_VOTES] * any(_clamps_negated(node.outputs[0]) for node in searches)


def _with_constant(value: ir.Value, op_type: str) -> Iterator[tuple[float, ir.Value]]:
    for node, index in value.uses():
        is_pair = node.op_type == op_type and len(node.inputs) == 2
        if is_pair and (other := scalar(node.inputs[1 - index])) is not None:
            yield other, node.outputs[0]


def _clamps_negated(distances: ir.Value) -> bool:
    return any(
        factor < 0 < floor
        for factor, negated in _with_constant(distances, "Mul")
        for floor, _ in _with_constant(negated, "Max")
    )
