"""Gemm and MatMul as lowering leaves them: with an epilogue, and perhaps float32 activations."""

from opwright.domains.ai_opwright.fused_products import (
    activations,
    biases,
    cases,
    gates,
    neighbours,
    reference,
    residuals,
    saved_by_onnxruntime,
)
from opwright.domains.ai_opwright.fused_products.decomposition import (
    decompose_gemm,
    decompose_matmul,
)
from opwright.domains.ai_opwright.fused_products.fusions import GEMM_FUSIONS, MATMUL_FUSIONS
from opwright.domains.standard.gemm.backends import backends
from opwright.extending.register import register_operator
from opwright.registry.backends import DOMAIN
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext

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


register_operator(
    "Gemm",
    DOMAIN,
    schema=native_schema(
        "Gemm", f"The standard Gemm, then an activation, plus or times R. {_MIXED}"
    ),
    shape_rule=_gemm_shape,
    memory=native_memory("Gemm"),
    reference=reference.gemm_reference,
    error_bound=reference.gemm_error_bound,
    typed_by=1,
    backends=backends("Gemm"),
    fusions=(*GEMM_FUSIONS, saved_by_onnxruntime.FUSION),
    decomposition=decompose_gemm,
    cases=cases.gemm_cases,
)
register_operator(
    "MatMul",
    DOMAIN,
    schema=native_schema(
        "MatMul", f"The standard MatMul plus C, then an activation, plus or times R. {_MIXED}"
    ),
    shape_rule=_matmul_shape,
    memory=native_memory("MatMul"),
    reference=reference.matmul_reference,
    error_bound=reference.matmul_error_bound,
    typed_by=1,
    backends=backends("MatMul"),
    fusions=(
        *MATMUL_FUSIONS,
        *neighbours.FUSIONS,
        *activations.FUSIONS,
        *residuals.FUSIONS,
        biases.FUSION,
        gates.SPLIT,
    ),
    decomposition=decompose_matmul,
    cases=cases.matmul_cases,
)
