"""Values that are a run of another's last axis."""

from typing import NamedTuple

import onnx_ir as ir

from opwright.registry.values import input_of, made_by, operand, shape_of
from opwright.rewrite.constants import scalar


class Run(NamedTuple):
    node: ir.Node
    """The Slice or Split."""
    source: ir.Value
    start: int
    width: int


def run_of_columns(value: ir.Value) -> Run | None:
    if (node := made_by(value, "Slice", "Split")) is None:
        return None
    shape = shape_of(operand(node)) or (None,)
    parts = [(shape_of(part) or (None,))[-1] for part in node.outputs[: (value.index() or 0) + 1]]
    widths, whole = [width for width in parts if isinstance(width, int)], shape[-1]
    if widths != parts or not isinstance(whole, int):
        return None
    start: float | None = sum(widths[:-1])
    axis: float | None = node.attributes.get_int("axis", 0)
    if node.op_type == "Slice":
        start, axis, step = (scalar(input_of(node, index)) for index in (1, 3, 4))
        if input_of(node, 4) and step != 1:
            return None
    if start is None or axis not in (-1, len(shape) - 1) or not -whole <= start < whole:
        return None
    return Run(node, operand(node), int(start) % whole, widths[-1])
