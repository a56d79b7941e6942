from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.shape_rule import Dim
from opwright.registry.values import dtype_name, shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout


def _dim(value: ir.Value, axis: int) -> Dim:
    return (shape_of(value) or (None,) * 4)[axis]


def _repeated(g: Emitter, x: ir.Value, q: ir.Value) -> ir.Value:
    """Each head as often as the queries' heads call for."""
    own, wanted = _dim(x, 1), _dim(q, 1)
    if 1 in (own, wanted) or (own is not None and own == wanted):
        return x
    one, times = g.constant([1], "int64"), g.Div(g.dim(q, 1), g.dim(x, 1))
    runs = g.Expand(g.with_axes("Unsqueeze", x, [2]), g.Concat(times, one, one, axis=0))
    return g.Reshape(runs, g.Concat(g.dim(x, 0), g.dim(q, 1), g.dim(x, 2), g.dim(x, 3), axis=0))


def _scaled(g: Emitter, scores: ir.Value, q: ir.Value, scale: float, by_size: int) -> ir.Value:
    size = _dim(q, 3) if by_size else 1
    if not isinstance(size, int):
        scores, size = g.Div(scores, g.Sqrt(g.cast(g.dim(q, 3), dtype_name(q) or "float32"))), 1
    factor = scale / max(1, size) ** 0.5
    return scores if factor == 1 else g.Mul(scores, g.constant_like(factor, q))


def emit_masks(
    g: Emitter,
    scores: ir.Value,
    masks: tuple[ir.Value | None, ...],
    fill: float,
    inverted: int,
) -> ir.Value:
    (bias, keep, mask), dtype = masks, dtype_name(scores) or "float32"
    if bias is not None:
        scores = g.Add(scores, g.cast(bias, dtype))
    if keep is not None:
        filler = g.constant(fill, dtype)
        scores = g.Where(keep, filler, scores) if inverted else g.Where(keep, scores, filler)
    return scores if mask is None else g.Add(scores, g.cast(mask, dtype))


def _is_future(g: Emitter, scores: ir.Value, causal: str) -> ir.Value:
    queries, keys = g.dim(scores, 2), g.dim(scores, 3)
    last_seen = g.with_axes("Unsqueeze", g.count_to(queries), [1])
    if causal == "last":
        last_seen = g.Add(last_seen, g.Sub(keys, queries))
    return g.Greater(g.count_to(keys), last_seen)


def _softmax(g: Emitter, scores: ir.Value, mends: str) -> ir.Value:
    if not mends:
        return g.Softmax(scores, axis=3)
    if mends == "nan":
        weights = g.Softmax(scores, axis=3)
        return g.Where(g.IsNaN(weights), 0, weights)
    seen = g.cast(g.Not(g.Equal(scores, -np.inf)), "float32")
    any_seen = g.cast(g.with_axes("ReduceSum", seen, [3]), "bool")
    # Mended before the softmax too, which keeps NaN out of the gradient.
    return g.Where(any_seen, g.Softmax(g.Where(any_seen, scores, 0), axis=3), 0)


def decompose(
    g: Emitter,
    q: ir.Value,
    k: ir.Value,
    v: ir.Value,
    bias: ir.Value | None = None,
    keep: ir.Value | None = None,
    mask: ir.Value | None = None,
    live: ir.Value | None = None,
    **attributes: Any,
) -> ir.Value:
    given = zip("qkv", (q, k, v), strict=True)
    q, k, v = (Layout.of(attributes, name).emit_read(g, x) for name, x in given)
    if live is not None:
        q, k, v = (g.UnpackTokens(x, live, domain=DOMAIN, axis=2) for x in (q, k, v))
    if attributes["grouped"]:
        k, v = _repeated(g, k, q), _repeated(g, v, q)
    scores = g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2]))
    scores = _scaled(g, scores, q, attributes["scale"], attributes["by_size"])
    if attributes["softcap"]:
        cap = g.constant_like(attributes["softcap"], q)
        scores = g.Mul(g.Tanh(g.Div(scores, cap)), cap)
    scores = emit_masks(g, scores, (bias, keep, mask), attributes["fill"], attributes["inverted"])
    if attributes["causal"]:
        scores = g.Where(_is_future(g, scores, attributes["causal"]), -np.inf, scores)
    if live is not None:
        scores = g.Where(g.with_axes("Unsqueeze", live, [1, 2]), scores, -np.inf)
    result = g.MatMul(_softmax(g, scores, attributes["mends"]), v)
    if live is not None:
        result = g.PackTokens(result, live, domain=DOMAIN, axis=2)
    return Layout.of(attributes, "y").emit_write(g, result)
