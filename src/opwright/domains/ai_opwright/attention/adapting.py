"""What the attention operators of others share, as they are rewritten around ours."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from opwright.registry.shape_rule import Dim
from opwright.registry.values import shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout

MERIT = "it works in blocks, with no tensor of scores"
_MOST_INPUTS = 10


def padded(inputs: Sequence[Any]) -> list[Any]:
    """With None for the optional ones that are left out at the end."""
    return [*inputs, *[None] * _MOST_INPUTS]


def opset_of(node: ir.Node) -> int | None:
    """None inside a subgraph, which does not know."""
    return None if node.graph is None else node.graph.opset_imports.get("")


def dim_of(value: ir.Value | None, axis: int) -> Dim:
    return shape[axis] if (shape := shape_of(value)) else None


def are_equal(first: Dim, second: Dim) -> bool:
    return first is not None and first == second


def total_length(past: Dim, new: Dim) -> Dim:
    if isinstance(past, int) and isinstance(new, int):
        return past + new
    return new if past == 0 else None


def with_past(g: Emitter, x: ir.Value, layout: Layout, past: ir.Value | None) -> ir.Value:
    heads = layout.emit_read(g, x)
    return heads if past is None else g.Concat(past, heads, axis=2)
