from functools import reduce
from typing import NamedTuple

import onnx_ir as ir

from opwright.registry.values import rank_of
from opwright.rewrite.emitter import Emitter


class Normalised(NamedTuple):
    result: ir.Value
    mean: ir.Value | None
    root: ir.Value


def emit_norm(
    g: Emitter,
    centres: bool,
    z: ir.Value,
    scale: ir.Value | None,
    bias: ir.Value | None,
    axes: range,
    epsilon: float,
) -> Normalised:
    mean = g.with_axes("ReduceMean", z, axes) if centres else None
    z = z if mean is None else g.Sub(z, mean)
    root = g.Sqrt(g.Add(g.with_axes("ReduceMean", g.Mul(z, z), axes), epsilon))
    result = g.Div(z, root) if scale is None else g.Mul(g.Div(z, root), scale)
    return Normalised(result if bias is None else g.Add(result, bias), mean, root)


def normalised_axes(x: ir.Value, axis: int) -> range:
    """Counted from the end."""
    if axis < 0:
        return range(axis, 0)
    if (rank := rank_of(x)) is None:
        raise ValueError(f"its axis is {axis}, so the rank of {x.name!r} must be known")
    return range(axis - rank, 0)


def decompose(
    centres: bool,
    g: Emitter,
    x: ir.Value,
    scale: ir.Value | None = None,
    bias: ir.Value | None = None,
    *addends: ir.Value | None,
    axis: int,
    epsilon: float,
) -> list[ir.Value]:
    total = reduce(g.Add, filter(None, addends), x)
    return [
        emit_norm(g, centres, total, scale, bias, normalised_axes(x, axis), epsilon).result,
        total,
    ]
