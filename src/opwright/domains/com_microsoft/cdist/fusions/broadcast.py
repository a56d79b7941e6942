"""Distances as PyTorch writes them: [M, 1, N] minus [1, K, N], reduced over the features."""

from functools import partial
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.com_microsoft.cdist.fusions.emit import emit_cdist
from opwright.domains.com_microsoft.cdist.fusions.sums import POWER_SUMS, SUMS, metric_of, rooted
from opwright.registry.values import shape_of, shape_text
from opwright.rewrite.constants import axes_of, constant
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated

_QUERY_AXIS, _POINT_AXIS = 1, 0  # where each operand has its dimension of 1


def _operand(op: Any, name: str, unsqueezed: bool) -> Any:
    if unsqueezed:
        return op.Unsqueeze(Var(f"{name}_matrix"), _allow_other_inputs=True, _outputs=[name])
    return Var(name)


def _pattern(total: Any, unsqueezed: tuple[bool, bool], op: Any) -> Any:
    return total(
        op, op.Sub(_operand(op, "left", unsqueezed[0]), _operand(op, "right", unsqueezed[1]))
    )


def _spreads_along(match: Match, name: str, axis: int) -> bool:
    if (matrix := match.get(f"{name}_matrix")) is not None:
        is_matrix = len(shape_of(matrix) or ()) == 2
        return is_matrix and axes_of(match.producer(name)) in ([axis], [axis - 3])
    shape = shape_of(match[name]) or ()
    return (len(shape) == 3 and shape[axis] == 1) or (len(shape) == 2 and axis == _POINT_AXIS)


def _describe(match: Match, name: str) -> str:
    if (matrix := match.get(f"{name}_matrix")) is None:
        return shape_text(match[name])
    axes = axes_of(match.producer(name))
    return (
        f"{shape_text(matrix)} unsqueezed at {'axes that a feed can set' if axes is None else axes}"
    )


def _queries_and_points(match: Match) -> tuple[str, str]:
    for queries, points in (("left", "right"), ("right", "left")):
        if _spreads_along(match, queries, _QUERY_AXIS) and _spreads_along(
            match, points, _POINT_AXIS
        ):
            return queries, points
    if match.get("left_matrix") is None or match.get("right_matrix") is None:
        raise Unrelated("a plain sum of differences, as in a loss or a variance")
    shapes = " and ".join(_describe(match, name) for name in ("left", "right"))
    raise Refusal(f"the operands of Sub are {shapes}, not provably [M, 1, N] and [1, K, N]")


def _matrix(g: Emitter, match: Match, name: str, axis: int) -> ir.Value:
    value = match.get(f"{name}_matrix") or match[name]
    shape = shape_of(value) or ()
    if len(shape) == 2:
        return value
    if (array := constant(value)) is not None:
        return g.constant(array.squeeze(axis))
    matrix = g.with_axes("Squeeze", value, [axis])
    matrix.type, matrix.shape = value.type, ir.Shape(shape[:axis] + shape[axis + 1 :])
    return matrix


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    queries, points = _queries_and_points(match)
    metric = metric_of(match, 3, match.get("root"))
    a, b = _matrix(g, match, queries, _QUERY_AXIS), _matrix(g, match, points, _POINT_AXIS)
    return emit_cdist(g, a, b, match.outputs[0], metric, broadcasts=True)


_UNSQUEEZED = ((True, True), (True, False), (False, True), (False, False))
FUSION = Fusion(
    "broadcast_distance",
    [
        *(partial(_pattern, total, sides) for sides in _UNSQUEEZED for total in SUMS),
        *(rooted(partial(_pattern, total, sides)) for sides in _UNSQUEEZED for total in POWER_SUMS),
    ],
    _rewrite,
    shareable=("Unsqueeze",),
)
