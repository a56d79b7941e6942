"""The plan for a graph in which every node has a kernel: C++ calls them one after another."""

import onnx_ir as ir

from opwright import _core
from opwright.dtypes import Array, kernel_ready
from opwright.registry.backends import DOMAIN
from opwright.registry.values import node_label
from opwright.rewrite.constants import constant, constant_tensor
from opwright.runtime.plan import Settings, number_slots, prepare


def _is_step(node: ir.Node) -> bool:
    if node.op_type == "Cast":  # that of a constant is read as a constant
        return constant_tensor(node.inputs[0]) is None
    return node.domain == DOMAIN


def _conversion(cast: ir.Node) -> _core.Node:
    return _core.Node("Convert", {"to": cast.attributes["to"].as_int()}, node_label(cast))


def direct_plan(graph: ir.Graph, settings: Settings) -> _core.DirectPlan:
    nodes = list(filter(_is_step, graph))
    steps = []
    constants: dict[ir.Value, Array] = {}
    for node in nodes:
        native, absorbed = prepare(node, settings) if node.domain else (_conversion(node), set())
        inputs = [None if i in absorbed else value for i, value in enumerate(node.inputs)]
        steps.append((native, inputs, [bool(value.name) for value in node.outputs]))
        for value in inputs:
            if (
                value is not None
                and value not in constants
                and (array := constant(value)) is not None
            ):
                # A view would keep the whole model alive.
                constants[value] = kernel_ready(array.copy())
    values = (*graph.inputs, *constants, *(v for node in nodes for v in node.outputs if v.name))
    slots = number_slots(values)
    return _core.DirectPlan(
        [value.name or "" for value in graph.inputs],
        list(constants.values()),
        [(native, [slots[v] for v in inputs], wanted) for native, inputs, wanted in steps],
        {value.name or "": slots[value] for value in graph.outputs},
        settings.threads,
    )
