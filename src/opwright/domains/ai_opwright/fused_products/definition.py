"""Gemm and MatMul as lowering leaves them: with an epilogue, and perhaps float32 activations."""

from itertools import zip_longest
from typing import Any

import onnx_ir as ir

from opwright import _core
from opwright.domains.ai_opwright.fused_products import neighbours
from opwright.domains.ai_opwright.fused_products.fusions import GEMM_FUSIONS, MATMUL_FUSIONS
from opwright.domains.standard.gelu.spellings import emit_gelu
from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.domains.standard.gemm.backends import BACKENDS
from opwright.extending.register import register_operator
from opwright.registry.backends import DOMAIN
from opwright.registry.operator import Memory
from opwright.registry.schema import Attribute, Parameter, Schema
from opwright.registry.shape_rule import Dim, Shape, ShapeContext
from opwright.registry.values import dtype_name, shape_of
from opwright.rewrite.emitter import Emitter


def _schema(description: str, *attributes: Attribute) -> Schema:
    return Schema(
        description=f"{description} B may be half precision where the rest is float32.",
        inputs=(
            Parameter("A", "T"),
            Parameter("B", "W"),
            Parameter("C", "T", "broadcasts to the result", optional=True),
        ),
        outputs=(Parameter("Y", "T"),),
        type_constraints={"T": DTYPES, "W": DTYPES},
        attributes=(
            *attributes,
            Attribute("activation", "string", "", "applied last", allowed=("", "gelu")),
            Attribute(
                "precision",
                "string",
                "exact",
                "bf16 lets A and B round to bfloat16",
                allowed=("exact", "bf16"),
            ),
        ),
    )


def _gemm_shape(context: ShapeContext) -> Shape:
    a = context.shape(0)
    if not a:
        return None
    *rows, depth = (*a[:-2], *reversed(a[-2:])) if context.attributes["transA"] else a
    other_depth, n = context.require_rank(1, 2)[:: -1 if context.attributes["transB"] else 1]
    context.require_equal(depth, other_depth, "the inner dimensions of A and B")
    return *rows, n


def _broadcast(first: Dim, second: Dim) -> Dim:
    if first == 1 or second == 1 or first == second:
        return second if first == 1 else first
    return next((dim for dim in (first, second) if isinstance(dim, int)), None)


def _matmul_shape(context: ShapeContext) -> Shape:
    a, b = context.shape(0), context.shape(1)
    if not a or not b:
        return None
    context.require_equal(a[-1], b[-2:][0], "the inner dimensions of A and B")
    batch = [_broadcast(*pair) for pair in zip_longest(a[-3::-1], b[-3::-1], fillvalue=1)]
    return *reversed(batch), *a[-2:-1], *b[1:][-1:]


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


def _decompose_gemm(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    *,
    activation: str,
    precision: str,
    **attributes: Any,
) -> ir.Value:
    b = _like(g, b, a)
    if len(shape_of(a) or ()) == 2:
        product = g.Gemm(*filter(None, (a, b, c)), **attributes)
    else:
        product = _gemm_of_any_rank(g, a, b, c, **attributes)
    return emit_gelu(g, product, like=b) if activation else product


def _decompose_matmul(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    *,
    activation: str,
    precision: str,
) -> ir.Value:
    b = _like(g, b, a)
    total = g.MatMul(a, b) if c is None else g.Add(g.MatMul(a, b), c)
    return emit_gelu(g, total, like=b) if activation else total


register_operator(
    "Gemm",
    DOMAIN,
    schema=_schema(
        "The standard Gemm, then an activation.",
        Attribute("alpha", "float", 1.0),
        Attribute("beta", "float", 1.0),
        Attribute("transA", "int", 0),
        Attribute("transB", "int", 0),
    ),
    shape_rule=_gemm_shape,
    memory=Memory(per_worker=_core.SCRATCH_BYTES),
    typed_by=1,
    backends=BACKENDS,
    fusions=GEMM_FUSIONS,
    decomposition=_decompose_gemm,
)
register_operator(
    "MatMul",
    DOMAIN,
    schema=_schema("The standard MatMul, plus a bias, then an activation."),
    shape_rule=_matmul_shape,
    memory=Memory(per_worker=_core.SCRATCH_BYTES),
    typed_by=1,
    backends=BACKENDS,
    fusions=(*MATMUL_FUSIONS, *neighbours.FUSIONS),
    decomposition=_decompose_matmul,
)
