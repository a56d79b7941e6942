"""Writes the CDist for two sets of points, with what it takes to keep the model's meaning."""

from typing import Any

import onnx_ir as ir

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.registry.emitter import Emitter
from opwright.registry.fusion import Refusal
from opwright.registry.values import dtype_name, last_dim, shape_of, shape_text

_HALVES = ("float16", "bfloat16")
_OUR_NARROWING = "opwright.narrows_distances"


def require_matrix(points: ir.Value) -> None:
    if len(shape_of(points) or ()) != 2:
        raise Refusal(f"CDist takes matrices, but {points.name!r} has shape {shape_text(points)}")


def emit_cdist(
    g: Emitter, a: ir.Value, b: ir.Value, result: ir.Value, metric: dict[str, Any]
) -> ir.Value:
    """The distances between two matrices' rows, in the type of the ``result`` that they replace."""
    dtype = dtype_name(a) or dtype_name(b)
    if dtype not in (*DTYPES, *_HALVES):
        raise Refusal(f"CDist takes floating-point tensors, not {dtype or 'an unknown type'}")
    sizes = _feature_count(a), _feature_count(b)
    if dtype in _HALVES:
        a, b = g.cast(a, "float32"), g.cast(b, "float32")
    distances = g.CDist(*_with_equal_features(g, a, b, *sizes), domain="com.microsoft", **metric)
    distances.type = a.type or b.type
    return narrowed(g, distances, dtype_name(result) or dtype)


def narrowed(g: Emitter, distances: ir.Value, dtype: str) -> ir.Value:
    result = g.cast(distances, dtype)
    if result is not distances:
        g.nodes[-1].meta[_OUR_NARROWING] = True
    return result


def is_our_narrowing(cast: ir.Node) -> bool:
    """A Cast that the model itself wrote has to keep its place, and so its rounding."""
    return _OUR_NARROWING in cast.meta


def _feature_count(points: ir.Value) -> int | None:
    size = last_dim(points)
    return size if isinstance(size, int) else None


def _with_equal_features(
    g: Emitter, a: ir.Value, b: ir.Value, in_a: int | None, in_b: int | None
) -> tuple[ir.Value, ir.Value]:
    """A size left open may turn out 1, which Sub broadcasts, or 0. CDist takes neither."""
    if 0 in (in_a, in_b):
        raise Refusal("the points have no features")
    if in_a and in_b:
        if in_a != in_b:
            raise Refusal(f"the feature sizes are {in_a} and {in_b}, and CDist does not broadcast")
        return a, b
    if g.opset < 11 and not (g.opset >= 8 and (in_a or in_b or 1) > 1):
        raise Refusal("the feature sizes are not provably equal")
    if in_a and in_a > 1:
        return a, g.Expand(b, g.constant([1, in_a], "int64"))
    if in_b and in_b > 1:
        return g.Expand(a, g.constant([1, in_b], "int64")), b
    one, zero_feature = g.constant([1], "int64"), g.constant([0, 0, 0, 1], "int64")

    def widened(points: ir.Value, other: ir.Value) -> ir.Value:
        row = g.Concat(one, g.Gather(g.Shape(other), one), axis=0)
        return g.Pad(g.Expand(points, row), zero_feature)

    return widened(a, b), widened(b, a)
