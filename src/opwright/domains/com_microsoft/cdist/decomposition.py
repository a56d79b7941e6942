"""CDist in standard nodes. It subtracts first, so it is accurate, but holds an [M, K, N] tensor."""

import math

import onnx_ir as ir

from opwright.registry.emitter import Emitter


def _unit_rows(g: Emitter, x: ir.Value) -> ir.Value:
    return g.Div(x, g.Sqrt(g.with_axes("ReduceSum", g.Mul(x, x), [1], keepdims=1)))


def decompose(
    g: Emitter, a: ir.Value, b: ir.Value, metric: str = "sqeuclidean", p: float = 2.0
) -> ir.Value:
    left, right = (_unit_rows(g, a), _unit_rows(g, b)) if metric == "cosine" else (a, b)
    difference = g.Sub(g.with_axes("Unsqueeze", left, [1]), g.with_axes("Unsqueeze", right, [0]))

    def over_features(terms: ir.Value, reduction: str = "ReduceSum") -> ir.Value:
        return g.with_axes(reduction, terms, [2], keepdims=0)

    if metric in ("cityblock", "manhattan"):
        return over_features(g.Abs(difference))
    if metric == "minkowski":
        if math.isinf(p):
            return over_features(g.Abs(difference), "ReduceMax")
        powers = g.Pow(g.Abs(difference), p)
        return g.Pow(over_features(powers), 1 / p)
    squares = over_features(g.Mul(difference, difference))
    if metric == "cosine":
        return g.Mul(squares, 0.5)
    return g.Sqrt(squares) if metric == "euclidean" else squares
