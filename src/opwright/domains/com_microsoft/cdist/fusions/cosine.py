"""The cosine distance as 1 - a·b / (|a| |b|), which is noise for rows that are nearly parallel."""

from functools import partial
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
from opwright.domains.com_microsoft.cdist.fusions.tails import swaps_axes
from opwright.registry.values import dtype_name
from opwright.rewrite.constants import axes_of, constant
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, require_scalar


def _pattern(join: str, folded: bool, op: Any) -> Any:
    rows, columns = Var("rows"), Var("columns")
    left = op.Sqrt(reduction(op, "ReduceSumSquare", rows, "row_sums"))
    right = Var("norms") if folded else op.Sqrt(reduction(op, "ReduceSumSquare", columns))
    return op.Sub(Var("one"), op.Div(op.MatMul(rows, columns), getattr(op, join)(left, right)))


def _check(match: Match) -> None:
    require_scalar(match["one"], 1, 2, "the cosine distance")
    require_matrix(match["rows"])
    require_matrix(match["columns"])
    check_feature_sum(match.producer("row_sums"), 2, keepdims=True)
    if (norms := match.get("norms")) is not None:
        columns = stored_matrix(match["columns"]).astype("float64")
        lengths = np.linalg.norm(columns, axis=0, keepdims=True)
        require_stored(norms, lengths, len(columns), "the lengths of the points")
        return
    total = match.producer("sum")
    if axes_of(total) not in ([0], [-2]) or not total.attributes.get_int("keepdims", 1):
        raise Refusal(f"{total.name!r} does not give a row with a sum for each point")


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    columns = match["columns"]
    maker = columns.producer()
    if maker and maker.op_identifier() == ("", "Transpose", "") and swaps_axes(maker):
        points = maker.inputs[0]
    elif (array := constant(columns)) is not None:
        points = g.constant(array.T, dtype_name(columns))
    else:
        points = g.Transpose(columns)
        points.type, points.shape = columns.type, columns.shape and ir.Shape(columns.shape[::-1])
    assert points is not None
    metric = {"metric": "cosine"}
    return emit_cdist(g, match["rows"], points, match.outputs[0], metric, broadcasts=False)


FUSION = Fusion(
    "cosine_distance",
    [partial(_pattern, join, folded) for folded in (False, True) for join in ("MatMul", "Mul")],
    _rewrite,
    _check,
    shareable=("ReduceSumSquare", "Sqrt"),
    cancels=True,
)
