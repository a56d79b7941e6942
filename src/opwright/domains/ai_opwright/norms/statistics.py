"""Traces the mean, the variance and the root by which a spelled-out norm scales its input."""

from collections.abc import Iterable
from typing import NamedTuple

import onnx_ir as ir

from opwright.registry.values import made_by, operand
from opwright.rewrite.constants import axes_of, scalar
from opwright.rewrite.fusion import Refusal
from opwright.rewrite.patterns import operand_pairs

MEANS = ("GlobalAveragePool", "ReduceMean")


class Spread(NamedTuple):
    """The mean square of ``x``, or its variance if it is ``centred``."""

    x: ir.Value
    centred: bool
    nodes: list[ir.Node]


class Root(NamedTuple):
    """sqrt(spread + epsilon), or one over that."""

    spread: Spread
    epsilon: ir.Value | None
    """PyTorch's exporter drops one of 1e-8 or less."""
    nodes: list[ir.Node]
    """The spread's too."""


def centring(value: ir.Value) -> list[ir.Node]:
    """The Sub and the mean, if the value is x - mean(x)."""
    difference = made_by(value, "Sub")
    mean = difference and made_by(difference.inputs[1], *MEANS)
    return (
        [difference, mean] if difference and mean and operand(mean) is operand(difference) else []
    )


def _square(value: ir.Value | None) -> ir.Node | None:
    node = made_by(value, "Mul", "Pow")
    if node is None:
        return None
    first, second = node.inputs
    return node if (first is second if node.op_type == "Mul" else scalar(second) == 2) else None


def _mean_square(value: ir.Value) -> Spread | None:
    mean = made_by(value, *MEANS)
    square = _square(mean.inputs[0]) if mean else None
    return Spread(operand(square), False, [mean, square]) if mean and square else None


def _by_moments(value: ir.Value) -> Spread | None:
    """mean(x²) - mean(x)², which Flax and Keras keep from falling below 0."""
    floor = made_by(value, "Max")
    if floor and len(floor.inputs) == 2 and 0 in (numbers := [*map(scalar, floor.inputs)]):
        found = _by_moments(operand(floor, 1 - numbers.index(0)))
        return found and found._replace(nodes=[floor, *found.nodes])
    if not (difference := made_by(value, "Sub")):
        return None
    second, square = _mean_square(operand(difference)), _square(difference.inputs[1])
    mean = made_by(square.inputs[0], *MEANS) if square else None
    if not second or not square or not mean or operand(mean) is not second.x:
        return None
    return Spread(second.x, True, [difference, *second.nodes, square, mean])


def _spread(value: ir.Value) -> Spread | None:
    found = _mean_square(value) or _by_moments(value)
    if found and (before := centring(found.x)):
        return Spread(operand(before[0]), True, [*found.nodes, *before])
    return found


def _under(nodes: list[ir.Node]) -> Root | None:
    """The last of the nodes takes the root."""
    shift = made_by(nodes[-1].inputs[0], "Add")
    for value, epsilon in operand_pairs(shift):
        if shift and (spread := _spread(value)):
            return Root(spread, epsilon, [*nodes, shift, *spread.nodes])
    bare = _spread(operand(nodes[-1]))
    return Root(bare, None, [*nodes, *bare.nodes]) if bare else None


def root_of(value: ir.Value) -> Root | None:
    root = made_by(value, "Sqrt")
    return _under([root]) if root else None


def inverse_root_of(value: ir.Value) -> Root | None:
    inverse = made_by(value, "Reciprocal", "Div", "Pow")
    if inverse is None:
        return None
    if inverse.op_type == "Pow":
        return _under([inverse]) if scalar(inverse.inputs[1]) == -0.5 else None
    if inverse.op_type == "Div" and scalar(inverse.inputs[0]) != 1:
        return None
    root = made_by(inverse.inputs[-1], "Sqrt")
    return _under([inverse, root]) if root else None


def first_axis(nodes: Iterable[ir.Node], rank: int | None) -> int:
    """Of the last axes, over which every mean among the nodes must be."""
    found = set()
    for mean in (node for node in nodes if node.op_type in MEANS):
        listed = axes_of(mean) if mean.op_type == "ReduceMean" else range(2, rank or 0)
        axes = sorted(a - rank if rank and a >= 0 else a for a in listed or ())
        if not axes or axes != list(range(-len(axes), 0)):
            raise Refusal("the mean is not known to be over the last axes")
        if not mean.attributes.get_int("keepdims", 1):
            raise Refusal("the mean drops its axes")
        found.add(axes[0])
    if len(found) > 1:
        raise Refusal("the mean and the variance are over different axes")
    return found.pop()
