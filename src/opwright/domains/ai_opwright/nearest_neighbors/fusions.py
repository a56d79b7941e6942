"""Distances followed by a selection of the smallest."""

from collections.abc import Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.registry.backends import DOMAIN
from opwright.registry.values import shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, fixed_scalar, require_scalar


def _cdist(op: Any) -> Any:
    return op.CDist(Var("queries"), Var("points"), _domain="com.microsoft")


def _top(op: Any, scores: Any) -> Any:
    return op.TopK(scores, Var("k", can_match_none=True), _outputs=2)


def _is_negated(match: Match) -> bool:
    """Before opset 11, TopK finds only the largest, so exporters negate the distances."""
    return match.has("Neg") or match.has("Mul")


def _k(match: Match) -> int:
    given = match.get("k")
    return int(
        match.node("TopK").attributes.get_int("k", 0) if given is None else fixed_scalar(given, 1)
    )


def _check(match: Match) -> None:
    top = match.node("TopK").attributes
    if (sign := match.get("sign")) is not None:
        require_scalar(sign, -1, 2, "a negation")
    if bool(top.get_int("largest", 1)) != _is_negated(match):
        raise Refusal("the TopK selects the farthest points")
    if top.get_int("axis", -1) not in (1, -1):
        raise Refusal("the TopK selects among the queries, not the points")
    k, (count, *_) = _k(match), shape_of(match["points"]) or (None,)
    if k < 1 or (isinstance(count, int) and k > count):
        raise Refusal(f"k is {k}, which is not between 1 and the number of points")


def _rewrite(g: Emitter, match: Match) -> Sequence[ir.Value]:
    cdist = match.node("CDist")
    distances, indices = g.node(
        "NearestNeighbors",
        *cdist.inputs,
        domain=DOMAIN,
        outputs=2,
        k=_k(match),
        metric=cdist.attributes.get_string("metric", "sqeuclidean"),
        p=cdist.attributes.get("p"),
    )
    return g.Neg(distances) if _is_negated(match) else distances, indices


FUSIONS = (
    Fusion(
        "nearest_neighbors",
        [
            lambda op: _top(op, _cdist(op)),
            lambda op: _top(op, op.Neg(_cdist(op))),
            lambda op: _top(op, op.Mul(_cdist(op), Var("sign"))),
        ],
        _rewrite,
        _check,
        lowering=True,
    ),
)
