"""KNNImputer's distance over the features that both rows have. Its export sets each NaN to zero,
expands the square, and takes away what the zeros added: five terms that cancel."""

from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.com_microsoft.cdist.fusions.emit import (
    emit_cdist,
    require_matrix,
    require_stored,
    stored_matrix,
)
from opwright.domains.com_microsoft.cdist.fusions.sums import check_feature_sum, reduction
from opwright.registry.values import dtype_name
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, require_scalar

_FORMULA = "the expansion of a squared distance"


def _pattern(op: Any) -> Any:
    missing = op.IsNaN(Var("x"))
    filled = op.Where(missing, Var("zero"), Var("x"))
    squares = op.Mul(filled, filled)
    products = op.Gemm(op.Mul(filled, Var("scale")), Var("points"))
    whole = op.Add(op.Add(products, reduction(op, "ReduceSum", squares)), Var("norms"))
    rest = op.Sub(whole, op.Gemm(squares, Var("gaps")))
    return op.Sub(rest, op.Gemm(op.Cast(missing), Var("squares")))


def _check(match: Match) -> None:
    require_matrix(match["x"])
    require_scalar(match["zero"], 0, 2, _FORMULA)
    require_scalar(match["scale"], -2, 2, _FORMULA)
    check_feature_sum(match.producer("sum"), 2, keepdims=True)
    for node in (n for n in match.nodes if n.op_type == "Gemm"):
        given = node.attributes
        form = given.get_int("transA", 0), given.get_int("transB", 0), given.get_float("alpha", 1)
        if form != (0, 1, 1):
            raise Refusal(f"{node.name!r} does not multiply rows by rows")


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    points, gaps = stored_matrix(match["points"]), stored_matrix(match["gaps"])
    if gaps.shape != points.shape or not ((gaps == 0) | ((gaps == 1) & (points == 0))).all():
        raise Refusal(f"{match['gaps'].name!r} does not mark the points' missing values")
    squares = np.square(points, dtype="float64")
    require_stored(match["squares"], squares, 1, "the squares of the points")
    require_stored(match["norms"], squares.sum(axis=1), points.shape[1], "the points' norms")
    restored = g.constant(np.where(gaps == 1, np.nan, points), dtype_name(match["points"]))
    metric = {"metric": "nan_sqeuclidean"}
    return emit_cdist(g, match["x"], restored, match.outputs[0], metric, broadcasts=False)


FUSION = Fusion(
    "distance_with_gaps",
    [_pattern],
    _rewrite,
    _check,
    shareable=("IsNaN", "Cast", "Where", "Mul", "ReduceSum"),
    cancels=True,
)
