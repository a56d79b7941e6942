"""CDist in standard nodes. It subtracts first, so it is accurate, but holds an [M, K, N] tensor."""

import math

import numpy as np
import onnx_ir as ir

from opwright.registry.values import dtype_name
from opwright.rewrite.emitter import Emitter


def _scaled(g: Emitter, x: ir.Value, sizes: ir.Value, axis: int) -> tuple[ir.Value, ir.Value]:
    """x over its largest size along the axis, and that size. No power of it then overflows."""
    largest = g.with_axes("ReduceMax", sizes, [axis], keepdims=1)
    if g.opset >= 8:  # before, Max and Min did not broadcast
        limits = np.finfo("float64" if dtype_name(x) == "float64" else "float32")
        largest = g.Min(g.Max(largest, float(limits.tiny)), float(limits.max))
    return g.Div(x, largest), largest


def _unit_rows(g: Emitter, x: ir.Value) -> ir.Value:
    x, _ = _scaled(g, x, g.Abs(x), 1)
    return g.Div(x, g.Sqrt(g.with_axes("ReduceSum", g.Mul(x, x), [1], keepdims=1)))


def decompose(
    g: Emitter, a: ir.Value, b: ir.Value, metric: str = "sqeuclidean", p: float = 2.0
) -> ir.Value:
    left, right = (_unit_rows(g, a), _unit_rows(g, b)) if metric == "cosine" else (a, b)
    difference = g.Sub(g.with_axes("Unsqueeze", left, [1]), g.with_axes("Unsqueeze", right, [0]))

    def over_features(terms: ir.Value, reduction: str = "ReduceSum") -> ir.Value:
        return g.with_axes(reduction, terms, [2], keepdims=0)

    if metric in ("cityblock", "manhattan") or (metric == "minkowski" and p == 1):
        return over_features(g.Abs(difference))
    if metric == "chebyshev" or (metric == "minkowski" and math.isinf(p)):
        return over_features(g.Abs(difference), "ReduceMax")
    if metric == "minkowski":
        sizes = g.Abs(difference)
        shares, largest = _scaled(g, sizes, sizes, 2)
        root = g.Pow(over_features(g.Pow(shares, p)), 1 / p)
        return g.Mul(root, g.with_axes("Squeeze", largest, [2]))
    if metric == "nan_sqeuclidean":
        difference = g.Where(g.IsNaN(difference), 0, difference)
    squares = over_features(g.Mul(difference, difference))
    if metric == "cosine":
        return g.Mul(squares, 0.5)
    return g.Sqrt(squares) if metric == "euclidean" else squares
