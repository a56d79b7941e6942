"""The ways in which exporters write the exact GELU, for the fusions that end in one."""

import math
from collections.abc import Callable
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.registry.emitter import Emitter
from opwright.registry.fusion import Match, Refusal
from opwright.registry.values import is_scalar, scalar, shape_of

_CONSTANTS = {"root_two": math.sqrt(2), "root_half": math.sqrt(0.5), "one": 1.0, "half": 0.5}
_SCALINGS: tuple[Callable[[Any, Any], Any], ...] = (
    lambda op, z: op.Div(z, Var("root_two")),
    lambda op, z: op.Mul(z, Var("root_half")),
)
_PRODUCTS: tuple[Callable[[Any, Any, Any], Any], ...] = (
    lambda op, z, p: op.Mul(op.Mul(z, p), Var("half")),
    lambda op, z, p: op.Mul(op.Mul(z, Var("half")), p),
    lambda op, z, p: op.Mul(z, op.Mul(Var("half"), p)),
)


def gelu_patterns(argument: Callable[[Any], Any]) -> list[Callable[[Any], Any]]:
    """Patterns for the GELU of whatever ``argument`` matches."""

    def spelled_out(scaling: Any, product: Any) -> Callable[[Any], Any]:
        def pattern(op: Any) -> Any:
            z = argument(op)
            return product(op, z, op.Add(op.Erf(scaling(op, z)), Var("one")))

        return pattern

    return [
        lambda op: op.Gelu(argument(op)),
        lambda op: op.Gelu(argument(op), _domain="com.microsoft"),
        *(spelled_out(scaling, product) for scaling in _SCALINGS for product in _PRODUCTS),
    ]


def check_exact_gelu(match: Match, rank: int) -> None:
    """``rank`` is the least that the argument can have."""
    if match.nodes[0].attributes.get_string("approximate", "none") != "none":
        raise Refusal("the tanh GELU is a different function")
    for name, expected in _CONSTANTS.items():
        value = match.get(name)
        if value is None:
            continue
        if (found := scalar(value)) is None:
            raise Refusal(
                f"{value.name!r} is not a fixed scalar: it has many values, or a feed can set it"
            )
        if not is_scalar(value, expected):
            raise Refusal(f"{value.name!r} is {found:.9g}, where the exact GELU has {expected:.9g}")
        if len(shape_of(value) or ()) > rank:
            raise Refusal(f"{value.name!r} could raise the result's rank")


def emit_gelu(g: Emitter, z: ir.Value, like: ir.Value) -> ir.Value:
    """The exact GELU in the model's own opset, with constants of ``like``'s type."""
    if g.opset >= 20:
        return g.Gelu(z)
    root_two, one, half = (g.constant_like(c, like) for c in (math.sqrt(2), 1, 0.5))
    return g.Mul(g.Mul(z, g.Add(g.Erf(g.Div(z, root_two)), one)), half)
