"""Lets the node that writes a tensor find its range too, which spares the quantiser a pass."""

from collections.abc import Mapping

import onnx_ir as ir

from opwright.graph.precision.int8 import quantising_products
from opwright.graph.route import Choice
from opwright.graph.shapes.contents import RESHAPING
from opwright.registry.backends import NativeBackend
from opwright.registry.node_types import node_types
from opwright.registry.values import made_by, operand


def _place(op_type: str, role: str, name: str) -> int | None:
    ports = getattr(node_types()[op_type], role) if op_type in node_types() else ()
    return next((index for index, port in enumerate(ports) if port.name == name), None)


def link_ranges(model: ir.Model, choices: Mapping[ir.Node, Choice]) -> None:
    for node in quantising_products(model):
        source = operand(node)
        while view := made_by(source, *RESHAPING):
            source = operand(view)
        maker = source.producer()
        if maker is None or source.index() != 0 or maker.graph is not node.graph:
            continue
        if not all(
            n in choices and isinstance(choices[n].backend, NativeBackend) for n in (node, maker)
        ):
            continue
        made, taken = (
            _place(maker.op_type, "outputs", "Range"),
            _place(node.op_type, "inputs", "ARange"),
        )
        if made is None or taken is None:
            continue
        if (count := len(maker.outputs)) <= made:
            maker.resize_outputs(made + 1)
            for value in maker.outputs[count:]:
                value.name = ""
            found = maker.outputs[made]
            found.name, found.dtype, found.shape = (
                f"{source.name}/range",
                ir.DataType.FLOAT,
                ir.Shape([2]),
            )
        node.resize_inputs(taken + 1)
        node.replace_input_with(taken, maker.outputs[made])
