"""The ways of reducing differences to a distance, which a broadcast and a Scan's body share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.registry.values import dtype_name
from opwright.rewrite.constants import axes_of
from opwright.rewrite.fusion import Match, Refusal, Unrelated, fixed_scalar, require_scalar
from opwright.rewrite.patterns import PatternFunction

Spelling = Callable[[Any, Any], Any]
"""Takes the pattern builder and the value that is reduced."""


def reduction(op: Any, op_type: str, terms: Any, name: str = "sum") -> Any:
    return getattr(op, op_type)(terms, _allow_other_inputs=True, _outputs=[name])


def squares(op: Any, x: Any) -> Any:
    return op.Mul(x, x)


def _powers(op: Any, difference: Any) -> Any:
    return op.Pow(difference, Var("power"))


def _absolute_powers(op: Any, difference: Any) -> Any:
    return _powers(op, op.Abs(difference))


def _summed(terms: Spelling) -> list[Spelling]:
    return [
        lambda op, d: reduction(op, "ReduceSum", terms(op, d)),
        lambda op, d: reduction(op, "ReduceSum", op.Cast(terms(op, d), _outputs=["widened"])),
    ]


POWER_SUMS = _summed(_absolute_powers)
SUMS: list[Spelling] = [
    *_summed(squares),
    *_summed(_powers),
    *_summed(lambda op, d: op.Abs(d)),
    *POWER_SUMS,
    lambda op, d: reduction(op, "ReduceSumSquare", d),
    lambda op, d: reduction(op, "ReduceL2", d),
    lambda op, d: reduction(op, "ReduceL1", d),
]


def rooted(pattern: PatternFunction) -> PatternFunction:
    return lambda op: op.Pow(pattern(op), Var("root"))


def check_feature_sum(node: ir.Node, rank: int, keepdims: bool) -> None:
    axes = axes_of(node)
    if axes is None:
        raise Refusal(f"the axes of {node.name!r} are not fixed: a feed can set them")
    if axes not in ([-1], [rank - 1]):
        raise Refusal(f"{node.name!r} has axes {axes}, so it does not sum over the features alone")
    if bool(node.attributes.get_int("keepdims", 1)) != keepdims:
        raise Refusal(f"{node.name!r} has keepdims={int(not keepdims)}, which gives another shape")


def check_widening(cast: ir.Node) -> None:
    source, target = dtype_name(cast.inputs[0]), dtype_name(cast.outputs[0])
    if source != target and (source not in ("float16", "bfloat16") or target != "float32"):
        raise Refusal(f"{cast.name!r} casts {source} to {target}, which changes the sum")


def metric_of(match: Match, rank: int, root: ir.Value | None) -> dict[str, Any]:
    """CDist's attributes for one of SUMS over differences of this rank, with its root if any."""
    total = match.producer("sum")
    check_feature_sum(total, rank, keepdims=False)
    if match.get("widened") is not None:
        check_widening(match.producer("widened"))
    if (exponent := match.get("power")) is not None:
        power = fixed_scalar(exponent, rank)
        if not match.has("Abs"):
            require_scalar(exponent, 2, rank, "a square")
    else:
        power = 1 if match.has("Abs") or total.op_type == "ReduceL1" else 2

    if power in (1, 2):
        if root is not None:
            raise Unrelated("these sums fuse without their roots")
        squared = "euclidean" if total.op_type == "ReduceL2" else "sqeuclidean"
        return {"metric": "cityblock" if power == 1 else squared}
    if not 0 < power < np.finfo("float32").max or float(np.float32(power)) != power:
        raise Refusal(f"CDist's p is a positive float32, which {power!r} is not")
    if root is None:
        raise Refusal(f"no root of order {power:g} follows the sum of powers")
    require_scalar(root, 1 / power, 2, f"the Minkowski distance of order {power:g}")
    return {"metric": "minkowski", "p": power}
