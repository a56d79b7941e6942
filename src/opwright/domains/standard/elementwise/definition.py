"""Gradient rules for the standard operators that work element by element."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx_ir as ir

from opwright.extending.register import register_operator
from opwright.registry.operator import GradientRule
from opwright.rewrite.backward import Backward
from opwright.rewrite.constants import scalar


def _broadcasting(rule: Callable[..., Sequence[ir.Value | None]]) -> GradientRule:
    """For a rule whose results are all shaped like the output."""

    def summed(g: Backward, dy: ir.Value, *inputs: ir.Value) -> list[ir.Value | None]:
        return [
            None if term is None else g.unbroadcast(term, value)
            for term, value in zip(rule(g, dy, *inputs), inputs, strict=True)
        ]

    return summed


def _div(g: Backward, dy: ir.Value, a: ir.Value, b: ir.Value) -> list[ir.Value]:
    da = g.Div(dy, b)
    return [da, g.Neg(g.Mul(da, g.output))]


def _has_a_kink_at_zero(x: ir.Value | None) -> bool:
    """Is it a size or a sum of powers, of which 0 is the least value and not a crossing?"""
    node = None if x is None else x.producer()
    if node is None:
        return False
    if node.op_type in ("Cast", "Div", "Identity", "ReduceMean", "ReduceSum", "Transpose"):
        return _has_a_kink_at_zero(node.inputs[0])
    if node.op_type == "Mul":
        return node.inputs[0] is node.inputs[1]
    return node.op_type in ("Abs", "CDist", "Clip", "Max", "Pow", "ReduceSumSquare")


def _root_slope(g: Backward, x: ir.Value, dx: ir.Value) -> ir.Value:
    """A norm's gradient at 0 is taken to be 0, where the chain rule gives infinity times 0."""
    return g.Where(g.Equal(x, 0), 0, dx) if _has_a_kink_at_zero(x) else dx


def _pow(g: Backward, dy: ir.Value, x: ir.Value, p: ir.Value) -> list[ir.Value]:
    fixed, p = scalar(p), g.cast_like(p, x)
    # x ** 0 does not depend on x, nor 0 ** p on p, though the formulas give NaN there.
    lowered = g.Sub(p, 1) if fixed else g.Where(g.Equal(p, 0), 0, g.Sub(p, 1))
    dx = g.Mul(dy, g.Mul(p, x if fixed == 2 else g.Pow(x, lowered)))
    if fixed is not None and 0 < fixed < 1:
        dx = _root_slope(g, x, dx)
    return [dx, g.Mul(dy, g.Where(g.Equal(x, 0), 0, g.Mul(g.output, g.Log(x))))]


def _extreme(op_type: str, g: Backward, dy: ir.Value, *inputs: ir.Value) -> list[ir.Value]:
    """Inputs that tie share the gradient equally."""
    [best] = g.node(op_type, *inputs)
    hits = [g.cast_like(g.Equal(value, best), dy) for value in inputs]
    share = g.Div(dy, g.Sum(*hits))
    return [g.Mul(share, hit) for hit in hits]


def _clip(
    g: Backward,
    dy: ir.Value,
    x: ir.Value,
    low: ir.Value | None = None,
    high: ir.Value | None = None,
) -> list[ir.Value | None]:
    """Each element's gradient goes to whichever of the three it came from."""
    d_low = d_high = None
    if high is not None:
        over = g.Greater(x if low is None else g.Max(x, low), high)
        d_high, dy = g.unbroadcast(g.Where(over, dy, 0), high), g.Where(over, 0, dy)
    if low is not None:
        under = g.Less(x, low)
        d_low, dy = g.unbroadcast(g.Where(under, dy, 0), low), g.Where(under, 0, dy)
    return [dy, d_low, d_high]


_RULES: dict[str, GradientRule] = {
    "Abs": lambda g, dy, x: g.Mul(dy, g.Sign(x)),
    "Add": _broadcasting(lambda g, dy, a, b: [dy, dy]),
    # Every gradient is cast to its input's type anyway.
    "Cast": lambda g, dy, x, **attributes: dy,
    "CastLike": lambda g, dy, x, like, **attributes: [dy, None],
    "Clip": _clip,
    "Div": _broadcasting(_div),
    "Exp": lambda g, dy, x: g.Mul(dy, g.output),
    "Identity": lambda g, dy, x: dy,
    "Log": lambda g, dy, x: g.Div(dy, x),
    "Max": _broadcasting(partial(_extreme, "Max")),
    "Min": _broadcasting(partial(_extreme, "Min")),
    "Mul": _broadcasting(lambda g, dy, a, b: [g.Mul(dy, b), g.Mul(dy, a)]),
    "Neg": lambda g, dy, x: g.Neg(dy),
    "Pow": _broadcasting(_pow),
    "Reciprocal": lambda g, dy, x: g.Neg(g.Mul(g.Mul(dy, g.output), g.output)),
    "Relu": lambda g, dy, x: g.Where(g.Greater(g.output, 0), dy, 0),
    "Sigmoid": lambda g, dy, x: g.Mul(dy, g.Mul(g.output, g.Sub(1, g.output))),
    "Sqrt": lambda g, dy, x: _root_slope(g, x, g.Div(dy, g.Mul(g.output, 2))),
    "Sub": _broadcasting(lambda g, dy, a, b: [dy, g.Neg(dy)]),
    "Sum": _broadcasting(lambda g, dy, *inputs: [dy] * len(inputs)),
    "Tanh": lambda g, dy, x: g.Mul(dy, g.Sub(1, g.Mul(g.output, g.output))),
    "Where": _broadcasting(lambda g, dy, c, a, b: [None, g.Where(c, dy, 0), g.Where(c, 0, dy)]),
}

for _op_type, _rule in _RULES.items():
    register_operator(_op_type, gradient=_rule)
