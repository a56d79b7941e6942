"""Writes the CDist for two sets of points, with what it takes to keep the model's meaning."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.dtypes import Array, epsilon
from opwright.registry.values import dtype_name, made_by, shape_of, shape_text
from opwright.rewrite.constants import constant, last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Refusal

_PREPARING = ("Cast", "IsNaN", "Mul", "ReduceSum", "Reshape", "Where")
_HALVES = ("float16", "bfloat16")


def require_matrix(points: ir.Value) -> None:
    if len(shape_of(points) or ()) != 2:
        raise Refusal(f"CDist takes matrices, but {points.name!r} has shape {shape_text(points)}")


def _worked_out(value: ir.Value | None, depth: int = 6) -> Array | None:
    """Also behind the nodes that loading leaves unfolded where their results are large."""
    node = made_by(value, *_PREPARING)
    if (array := constant(value)) is not None or node is None or depth == 0:
        return array
    inputs = [_worked_out(each, depth - 1) for each in node.inputs]
    if any(each is None for each in inputs):
        return None
    proto = ir.serde.serialize_node(node)
    results: Any = ReferenceEvaluator(proto).run(None, dict(zip(proto.input, inputs, strict=True)))
    return np.asarray(results[0])


def stored(value: ir.Value) -> Array:
    array = _worked_out(value)
    if array is None:
        raise Refusal(f"{value.name!r} cannot be checked: it is computed, or a feed can set it")
    return array


def stored_matrix(value: ir.Value) -> Array:
    require_matrix(value)
    return stored(value)


def require_stored(value: ir.Value, exact: Array, terms: int, meaning: str) -> None:
    """That a constant is ``exact``, a sum of that many terms, to its type's precision."""
    found, unit = stored(value), epsilon(dtype_name(value) or "float32")
    slack = 2 * unit + terms * min(unit, epsilon("float32")) / 2
    fits = found.shape in (exact.shape, (1, *exact.shape))
    if not (fits and np.allclose(found.astype("float64"), exact, rtol=slack, atol=0)):
        raise Refusal(f"{value.name!r} does not hold {meaning}")


def emit_cdist(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    result: ir.Value,
    metric: dict[str, Any],
    *,
    broadcasts: bool,
) -> ir.Value:
    """The distances between two matrices' rows, in the type of the ``result`` that they replace."""
    dtype = dtype_name(a) or dtype_name(b)
    if dtype not in (*DTYPES, *_HALVES):
        raise Refusal(f"CDist takes floating-point tensors, not {dtype or 'an unknown type'}")
    in_a, in_b = _feature_count(a), _feature_count(b)
    _check_features(g, in_a, in_b)
    if dtype in _HALVES:
        a, b = g.cast(a, "float32"), g.cast(b, "float32")
    computed_in = a.type or b.type
    if broadcasts:
        a, b = _broadcast_features(g, a, b, in_a, in_b)
    if not (in_a and in_b) and (in_a or in_b or 1) == 1:
        # There may be no features at all, which CDist refuses. One more, of zeros, adds nothing.
        one_more = g.constant([0, 0, 0, 1], "int64")
        a, b = g.Pad(a, one_more), g.Pad(b, one_more)
    distances = g.CDist(a, b, domain="com.microsoft", **metric)
    distances.type = computed_in
    return g.nominal_cast(distances, dtype_name(result) or dtype)


def _feature_count(points: ir.Value) -> int | None:
    size = last_dim(points)
    return size if isinstance(size, int) else None


def _check_features(g: Emitter, in_a: int | None, in_b: int | None) -> None:
    if 0 in (in_a, in_b):
        raise Refusal("the points have no features")
    if in_a and in_b and in_a != in_b:
        raise Refusal(f"the feature sizes are {in_a} and {in_b}, and CDist does not broadcast")
    settled_by_one = (in_a or in_b or 1) > 1
    if not (in_a and in_b) and g.opset < (8 if settled_by_one else 11):  # for Expand, and Pad
        raise Refusal("the feature sizes are not provably equal")


def _broadcast_features(
    g: Emitter, a: ir.Value, b: ir.Value, in_a: int | None, in_b: int | None
) -> tuple[ir.Value, ir.Value]:
    """A size left open may turn out 1, which Sub broadcasts and CDist does not."""

    def widened(points: ir.Value, own: int | None, other: ir.Value, size: int | None) -> ir.Value:
        if size == 1 or (own or 1) > 1 or a is b:
            return points
        if size:
            return g.Expand(points, g.constant([1, size], "int64"))
        one = g.constant([1], "int64")
        return g.Expand(points, g.Concat(one, g.Gather(g.Shape(other), one), axis=0))

    return widened(a, in_a, b, in_b), widened(b, in_b, a, in_a)
