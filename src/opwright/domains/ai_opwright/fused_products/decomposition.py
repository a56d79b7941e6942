"""The products with an epilogue, in standard nodes."""

from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.activation.decomposition import emit_epilogue
from opwright.registry.values import dtype_name, shape_of
from opwright.rewrite.emitter import Emitter


def _like(g: Emitter, value: ir.Value, other: ir.Value) -> ir.Value:
    dtype = dtype_name(other)
    return g.cast(value, dtype) if dtype else value


def _gemm_of_any_rank(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> ir.Value:
    if transA and shape_of(a) is None:
        a = g.Einsum(a, equation="...ij->...ji") if g.opset >= 12 else g.Transpose(a)
    elif transA and (rank := len(shape_of(a) or ())) > 1:
        a = g.Transpose(a, perm=[*range(rank - 2), rank - 1, rank - 2])
    product = g.MatMul(a, g.Transpose(b) if transB else b)
    product = product if alpha == 1 else g.Mul(product, alpha)
    return product if c is None or beta == 0 else g.Add(product, g.Mul(c, beta))


def decompose_gemm(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    residual: ir.Value | None = None,
    *,
    activation: str,
    slope: float,
    gated: int,
    precision: str,
    **attributes: Any,
) -> ir.Value:
    b = _like(g, b, a)
    if len(shape_of(a) or ()) == 2:
        product = g.Gemm(*filter(None, (a, b, c)), **attributes)
    else:
        product = _gemm_of_any_rank(g, a, b, c, **attributes)
    return emit_epilogue(g, product, b, activation, slope, residual, gated)


def decompose_matmul(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    residual: ir.Value | None = None,
    *,
    activation: str,
    slope: float,
    gated: int,
    precision: str,
) -> ir.Value:
    b = _like(g, b, a)
    total = g.MatMul(a, b) if c is None else g.Add(g.MatMul(a, b), c)
    return emit_epilogue(g, total, b, activation, slope, residual, gated)
