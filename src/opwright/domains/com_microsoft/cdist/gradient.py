"""CDist's gradient as matrix products, so that no [M, K, N] tensor exists where that can be.

Row i of A gets the sum over j of W[i, j] * (A[i] - B[j]), which is rowsum(W) * A - W @ B. That
difference cancels wherever the points are close compared with their size, so it is done in float64.
"""

import math

import onnx_ir as ir

from opwright.registry.values import dtype_name
from opwright.rewrite.backward import Backward


def gradient(
    g: Backward, dy: ir.Value, a: ir.Value, b: ir.Value, metric: str, p: float
) -> list[ir.Value]:
    if metric == "nan_sqeuclidean":
        differences = g.Sub(g.Unsqueeze(a, [1]), g.Unsqueeze(b, [0]))
        return _pulled(g, dy, g.Where(g.IsNaN(differences), 0, g.Mul(differences, 2)))
    if metric == "chebyshev":
        return _minkowski(g, dy, a, b, math.inf)
    if metric in ("cityblock", "manhattan") or (metric == "minkowski" and p != 2):
        return _minkowski(g, dy, a, b, p if metric == "minkowski" else 1)
    wide_a, wide_b, weights = (g.cast(value, "float64") for value in (a, b, dy))
    if metric == "cosine":
        return _cosine(g, weights, wide_a, wide_b)
    if metric == "sqeuclidean":
        weights = g.Mul(weights, 2)
    else:
        distances = g.cast(g.output, "float64")
        weights = g.Where(g.Equal(distances, 0), 0, g.Div(weights, distances))
    if dtype_name(a) == "float64":
        wide_a, wide_b = _towards_origin(g, wide_a, wide_b)
    return _weighted_differences(g, weights, wide_a, wide_b)


def _minkowski(g: Backward, dy: ir.Value, a: ir.Value, b: ir.Value, p: float) -> list[ir.Value]:
    """No product expresses these, so they hold the [M, K, N] differences."""
    differences = g.Sub(g.Unsqueeze(a, [1]), g.Unsqueeze(b, [0]))
    slopes, sizes = g.Sign(differences), g.Abs(differences)
    if math.isinf(p):  # features that tie share it equally
        hits = g.cast_like(g.Equal(sizes, g.with_axes("ReduceMax", sizes, [2])), dy)
        slopes = g.Mul(slopes, g.Div(hits, g.ReduceSum(hits, [2])))
    elif p != 1:
        shares = g.Pow(g.Div(sizes, g.Unsqueeze(g.output, [2])), p - 1)
        slopes = g.Where(g.Equal(sizes, 0), 0, g.Mul(slopes, shares))
    return _pulled(g, dy, slopes)


def _pulled(g: Backward, dy: ir.Value, slopes: ir.Value) -> list[ir.Value]:
    pulls = g.Mul(slopes, g.Unsqueeze(dy, [2]))
    return [g.ReduceSum(pulls, [1], keepdims=0), g.Neg(g.ReduceSum(pulls, [0], keepdims=0))]


def _weighted_differences(g: Backward, w: ir.Value, a: ir.Value, b: ir.Value) -> list[ir.Value]:
    row_sums = g.ReduceSum(w, [1])
    column_sums = g.Transpose(g.ReduceSum(w, [0]))
    return [
        g.Sub(g.Mul(row_sums, a), g.Gemm(w, b)),
        g.Sub(g.Mul(column_sums, b), g.Gemm(w, a, transA=1)),
    ]


def _towards_origin(g: Backward, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    """float64 has no wider type, so the points shed their common offset instead.

    The corner of their bounding box that is nearest the origin makes no coordinate larger, which
    their mean would do beside an outlier.
    """
    points = g.Concat(a, b, axis=0)
    low, high = (g.with_axes(extreme, points, [0]) for extreme in ("ReduceMin", "ReduceMax"))
    corner = g.Where(g.Greater(low, 0), low, g.Where(g.Less(high, 0), high, 0))
    return g.Sub(a, corner), g.Sub(b, corner)


def _cosine(g: Backward, dy: ir.Value, a: ir.Value, b: ir.Value) -> list[ir.Value]:
    """Half the squared distance between unit rows, then back through the normalisation."""
    norms = [g.Sqrt(g.ReduceSum(g.Mul(x, x), [1])) for x in (a, b)]
    units = [g.Div(a, norms[0]), g.Div(b, norms[1])]
    pulls = _weighted_differences(g, dy, *units)
    return [
        g.Div(g.Sub(pull, g.Mul(unit, g.ReduceSum(g.Mul(pull, unit), [1]))), norm)
        for pull, unit, norm in zip(pulls, units, norms, strict=True)
    ]
