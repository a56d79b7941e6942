"""Gemm and MatMul as lowering leaves them: with an epilogue, and perhaps float32 activations."""

from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.activation.decomposition import emit_activation
from opwright.domains.ai_opwright.fused_products import activations, cases, neighbours, reference
from opwright.domains.ai_opwright.fused_products.fusions import GEMM_FUSIONS, MATMUL_FUSIONS
from opwright.domains.standard.gemm.backends import backends
from opwright.extending.register import register_operator
from opwright.registry.backends import DOMAIN
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.registry.values import dtype_name, shape_of
from opwright.rewrite.emitter import Emitter

_MIXED = "B may be half precision where the rest is float32."


def _gemm_shape(context: ShapeContext) -> Shape:
    a = context.shape(0)
    if not a:
        return None
    *rows, depth = (*a[:-2], *reversed(a[-2:])) if context.attributes["transA"] else a
    other_depth, n = context.require_rank(1, 2)[:: -1 if context.attributes["transB"] else 1]
    context.require_equal(depth, other_depth, "the inner dimensions of A and B")
    return *rows, n


def _matmul_shape(context: ShapeContext) -> Shape:
    a, b = context.shape(0), context.shape(1)
    if not a or not b:
        return None
    context.require_equal(a[-1], b[-2:][0], "the inner dimensions of A and B")
    return *context.broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]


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


def _finish(
    g: Emitter,
    total: ir.Value,
    like: ir.Value,
    activation: str,
    slope: float,
    residual: ir.Value | None,
) -> ir.Value:
    total = emit_activation(g, total, like, activation, slope)
    return total if residual is None else g.Add(total, residual)


def _decompose_gemm(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    residual: ir.Value | None = None,
    *,
    activation: str,
    slope: float,
    precision: str,
    **attributes: Any,
) -> ir.Value:
    b = _like(g, b, a)
    if len(shape_of(a) or ()) == 2:
        product = g.Gemm(*filter(None, (a, b, c)), **attributes)
    else:
        product = _gemm_of_any_rank(g, a, b, c, **attributes)
    return _finish(g, product, b, activation, slope, residual)


def _decompose_matmul(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    residual: ir.Value | None = None,
    *,
    activation: str,
    slope: float,
    precision: str,
) -> ir.Value:
    b = _like(g, b, a)
    total = g.MatMul(a, b) if c is None else g.Add(g.MatMul(a, b), c)
    return _finish(g, total, b, activation, slope, residual)


register_operator(
    "Gemm",
    DOMAIN,
    schema=native_schema("Gemm", f"The standard Gemm, then an activation, plus R. {_MIXED}"),
    shape_rule=_gemm_shape,
    memory=native_memory("Gemm"),
    reference=reference.gemm_reference,
    error_bound=reference.gemm_error_bound,
    typed_by=1,
    backends=backends("Gemm"),
    fusions=GEMM_FUSIONS,
    decomposition=_decompose_gemm,
    cases=cases.gemm_cases,
)
register_operator(
    "MatMul",
    DOMAIN,
    schema=native_schema(
        "MatMul", f"The standard MatMul plus C, then an activation, plus R. {_MIXED}"
    ),
    shape_rule=_matmul_shape,
    memory=native_memory("MatMul"),
    reference=reference.matmul_reference,
    error_bound=reference.matmul_error_bound,
    typed_by=1,
    backends=backends("MatMul"),
    fusions=(*MATMUL_FUSIONS, *neighbours.FUSIONS, *activations.FUSIONS),
    decomposition=_decompose_matmul,
    cases=cases.matmul_cases,
)
