"""Gradient rules for the standard operators that work along axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from opwright.extending.register import register_operator
from opwright.registry.operator import GradientRule
from opwright.registry.values import shape_of
from opwright.rewrite.backward import Backward
from opwright.rewrite.constants import constant


@dataclass(frozen=True)
class _Reduction:
    """One node's axes, however its opset spells them."""

    g: Backward
    axes: ir.Value | Sequence[int] | None
    keepdims: int
    noop_with_empty_axes: int

    def restore(self, reduced: ir.Value) -> ir.Value:
        """With the axes that the node dropped, so that it broadcasts against the input."""
        if self.keepdims or self.axes is None:
            return reduced
        return self.g.Unsqueeze(reduced, self.axes)

    def apply(self, op_type: str, x: ir.Value) -> ir.Value:
        """Another reduction over the same axes, which it keeps."""
        if isinstance(self.axes, Sequence):
            return self.g.with_axes(op_type, x, self.axes)
        noop = {"noop_with_empty_axes": 1} if self.noop_with_empty_axes else {}
        return self.g.node(op_type, *filter(None, (x, self.axes)), **noop)[0]  # type: ignore[arg-type]


def _reducing(rule: Callable[[Backward, ir.Value, ir.Value, _Reduction], ir.Value]) -> GradientRule:
    """For a rule that takes an upstream gradient which broadcasts against the input."""

    def adapted(
        g: Backward,
        dy: ir.Value,
        x: ir.Value,
        given: ir.Value | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> ir.Value:
        chosen: ir.Value | Sequence[int] | None = given
        if given is None or (fixed := constant(given)) is not None:
            rank = len(shape_of(x) or ())
            listed = axes if given is None or fixed is None else fixed.ravel().tolist()
            # ONNX Runtime ignores negative axes when the input is empty.
            chosen = [axis % rank if rank else axis for axis in listed] or None
        reduction = _Reduction(g, chosen, keepdims, noop_with_empty_axes)
        return rule(g, reduction.restore(dy), x, reduction)

    return adapted


def _mean(g: Backward, dy: ir.Value, x: ir.Value, reduction: _Reduction) -> ir.Value:
    count = g.Div(g.size(x), g.Max(g.size(dy), 1))
    return g.broadcast(g.Div(dy, g.cast_like(count, dy)), x)


def _extreme(op_type: str, g: Backward, dy: ir.Value, x: ir.Value, over: _Reduction) -> ir.Value:
    """Elements that tie share the gradient equally."""
    # Found anew: a half-precision result may have been rounded where its input was not.
    hits = g.cast_like(g.Equal(x, over.apply(op_type, x)), dy)
    return g.Mul(hits, g.Div(dy, over.apply("ReduceSum", hits)))


def _norm(g: Backward, dy: ir.Value, x: ir.Value, reduction: _Reduction) -> ir.Value:
    norm = reduction.restore(g.output)
    return g.Mul(x, g.Where(g.Equal(norm, 0), 0, g.Div(dy, norm)))


def _softmax(g: Backward, dy: ir.Value, x: ir.Value, axis: int = -1) -> ir.Value:
    return g.Mul(g.output, g.Sub(dy, g.ReduceSum(g.Mul(dy, g.output), [axis])))


def _log_softmax(g: Backward, dy: ir.Value, x: ir.Value, axis: int = -1) -> ir.Value:
    return g.Sub(dy, g.Mul(g.Exp(g.output), g.ReduceSum(dy, [axis])))


_RULES: dict[str, GradientRule] = {
    "LogSoftmax": _log_softmax,
    "ReduceL2": _reducing(_norm),
    "ReduceMax": _reducing(partial(_extreme, "ReduceMax")),
    "ReduceMean": _reducing(_mean),
    "ReduceMin": _reducing(partial(_extreme, "ReduceMin")),
    "ReduceSum": _reducing(lambda g, dy, x, reduction: g.broadcast(dy, x)),
    "ReduceSumSquare": _reducing(lambda g, dy, x, reduction: g.Mul(x, g.Mul(dy, 2))),
    "Softmax": _softmax,
}

for _op_type, _rule in _RULES.items():
    register_operator(_op_type, gradient=_rule)
