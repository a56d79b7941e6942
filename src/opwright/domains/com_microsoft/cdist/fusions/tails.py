"""What follows a CDist and can become part of it: a root, a clamp at 0, a Transpose, a copy."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.registry.values import attribute_values, dtype_name, shape_of
from opwright.rewrite.constants import scalar
from opwright.rewrite.emitter import Emitter, is_nominal_cast
from opwright.rewrite.fusion import Fusion, Match, Unrelated, require_scalar
from opwright.rewrite.patterns import PatternFunction

_NEARLY_A_ROOT = 0.1


def _after_cdist(*tails: Callable[[Any, Any], Any]) -> list[PatternFunction]:
    def cdist(op: Any) -> Any:
        return op.CDist(Var("a"), Var("b"), _domain="com.microsoft")

    def both(tail: Callable[[Any, Any], Any]) -> list[PatternFunction]:
        return [lambda op: tail(op, cdist(op)), lambda op: tail(op, op.Cast(cdist(op)))]

    return [pattern for tail in tails for pattern in both(tail)]


def _again(g: Emitter, match: Match, a: str = "a", b: str = "b", **changes: str) -> ir.Value:
    cdist = match.node("CDist")
    attributes = {"metric": "sqeuclidean", **attribute_values(cdist), **changes}
    distances = g.CDist(match[a], match[b], domain="com.microsoft", **attributes)
    distances.type = cdist.outputs[0].type
    if not match.has("Cast"):
        return distances
    return g.nominal_cast(distances, str(dtype_name(match.node("Cast").outputs[0])))


def _check_cast(match: Match) -> None:
    if match.has("Cast") and not is_nominal_cast(match.node("Cast")):
        raise Unrelated("the model's own Cast comes between")


def _check_root(match: Match) -> None:
    _check_cast(match)
    if match.node("CDist").attributes.get_string("metric", "sqeuclidean") != "sqeuclidean":
        raise Unrelated("the distances are not squares")
    if (exponent := match.get("exponent")) is not None:
        found = scalar(exponent)
        if found is not None and abs(found - 0.5) > _NEARLY_A_ROOT:
            raise Unrelated("another power")
        require_scalar(exponent, 0.5, 2, "a square root")


def _check_clamp(match: Match) -> None:
    _check_cast(match)
    clamp, floor = match.nodes[0], match.get("floor")
    lowest = clamp.attributes.get_float("min") if floor is None else scalar(floor)
    capped = "max" in clamp.attributes or match.get("ceiling") is not None
    if lowest != 0 or capped or len(shape_of(floor) or ()) > 2:
        raise Unrelated("it can change a distance")


def swaps_axes(transpose: ir.Node) -> bool:
    return tuple(transpose.attributes.get_ints("perm", (1, 0))) == (1, 0)


def _rearranged(g: Emitter, match: Match) -> ir.Value:
    swapped = match.has("Transpose") and swaps_axes(match.node("Transpose"))
    return _again(g, match, "b", "a") if swapped else _again(g, match)


FUSIONS = (
    Fusion(
        "distance_root",
        _after_cdist(lambda op, d: op.Sqrt(d), lambda op, d: op.Pow(d, Var("exponent"))),
        lambda g, match: _again(g, match, metric="euclidean"),
        _check_root,
    ),
    Fusion(
        "distance_clamp",
        _after_cdist(
            lambda op, d: op.Max(d, Var("floor")),
            lambda op, d: op.Clip(
                d, Var("floor", can_match_none=True), Var("ceiling", can_match_none=True)
            ),
        ),
        _again,
        _check_clamp,
    ),
    Fusion(
        "distance_transpose",
        _after_cdist(lambda op, d: op.Transpose(d), lambda op, d: op.Identity(d)),
        _rearranged,
        _check_cast,
    ),
)
