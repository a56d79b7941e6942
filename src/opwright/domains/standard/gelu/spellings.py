"""The ways in which exporters write the exact GELU, for the fusions that end in one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match, Refusal, require_scalar
from opwright.rewrite.patterns import PatternFunction

_CONSTANTS = {
    "root_two": math.sqrt(2),
    "root_half": math.sqrt(0.5),
    "one": 1.0,
    "half": 0.5,
    "two": 2.0,
}
_PRODUCTS: tuple[Callable[[Any, Any, Any], Any], ...] = (
    lambda op, z, p: op.Mul(op.Mul(z, p), Var("half")),
    lambda op, z, p: op.Mul(op.Mul(z, Var("half")), p),
    lambda op, z, p: op.Mul(z, op.Mul(Var("half"), p)),
    lambda op, z, p: op.Div(op.Mul(z, p), Var("two")),
)


def _spelled_out(argument: PatternFunction, sigmoid: PatternFunction) -> list[PatternFunction]:
    def pattern(product: Any, op: Any) -> Any:
        z = argument(op)
        return product(op, z, op.Add(sigmoid(op, z), Var("one")))

    return [partial(pattern, product) for product in _PRODUCTS]


def gelu_patterns(argument: PatternFunction) -> list[PatternFunction]:
    """Patterns for the GELU of whatever ``argument`` matches."""
    return [
        lambda op: op.Gelu(argument(op)),
        lambda op: op.Gelu(argument(op), _domain="com.microsoft"),
        *_spelled_out(argument, lambda op, z: op.Erf(op.Div(z, Var("root_two")))),
        *_spelled_out(argument, lambda op, z: op.Erf(op.Mul(z, Var("root_half")))),
    ]


def tanh_gelu_patterns(argument: PatternFunction) -> list[PatternFunction]:
    """Never fused: these are matched so that the report can say why."""
    return _spelled_out(argument, lambda op, z: op.Tanh(op.Mul(Var("scale"), Var("cubic"))))


def check_exact_gelu(match: Match, rank: int) -> None:
    """``rank`` is the least that the argument can have."""
    if match.has("Tanh") or match.nodes[0].attributes.get_string("approximate", "none") != "none":
        raise Refusal("the tanh GELU is a different function")
    for name, expected in _CONSTANTS.items():
        if (value := match.get(name)) is not None:
            require_scalar(value, expected, rank, "the exact GELU")


def emit_gelu(g: Emitter, z: ir.Value, like: ir.Value) -> ir.Value:
    """The exact GELU in the model's own opset, with constants of ``like``'s type."""
    if g.opset >= 20:
        return g.Gelu(z)
    root_two, one, half = (g.constant_like(c, like) for c in (math.sqrt(2), 1, 0.5))
    return g.Mul(g.Mul(z, g.Add(g.Erf(g.Div(z, root_two)), one)), half)
