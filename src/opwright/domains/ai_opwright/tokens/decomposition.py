import numpy as np
import onnx_ir as ir

from opwright.registry.values import rank_of
from opwright.rewrite.emitter import Emitter


def _order(x: ir.Value, axis: int) -> list[int]:
    """Brings the tokens' axis next to the batch."""
    if (rank := rank_of(x)) is None:
        raise ValueError(f"the rank of {x.name!r} must be known")
    return [0, axis, *(other for other in range(1, rank) if other != axis)]


def pack(g: Emitter, x: ir.Value, live: ir.Value, *, axis: int) -> ir.Value:
    order = _order(x, axis)
    ones = g.constant([1] * (len(order) - 2), "int64")
    tokens = g.Expand(g.Transpose(x, perm=order), g.Concat(g.Shape(live), ones, axis=0))
    rows = g.GatherND(tokens, g.Transpose(g.NonZero(live), perm=[1, 0]))
    return g.Transpose(g.with_axes("Unsqueeze", rows, [0]), perm=np.argsort(order).tolist())


def unpack(
    g: Emitter, x: ir.Value, live: ir.Value, shown: ir.Value | None = None, *, axis: int
) -> ir.Value:
    order = _order(x, axis)
    rows = g.with_axes("Squeeze", g.Transpose(x, perm=order), [0])
    zeros_first = g.Pad(rows, [1] + [0] * (2 * len(order) - 3))
    counts = g.CumSum(g.Reshape(g.cast(live, "int64"), [-1]), g.constant(0, "int64"))
    kept = g.cast(live if shown is None else g.And(live, shown), "int64")
    padded = g.Gather(zeros_first, g.Mul(g.Reshape(counts, g.Shape(live)), kept))
    return g.Transpose(padded, perm=np.argsort(order).tolist())
