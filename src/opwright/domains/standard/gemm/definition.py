from opwright.domains.standard.gemm.backends import with_onnxruntime
from opwright.domains.standard.gemm.cases import cases
from opwright.domains.standard.gemm.gradient import gradient
from opwright.domains.standard.gemm.reference import error_bound, reference
from opwright.extending.register import register_operator
from opwright.registry.native import native_memory

register_operator(
    "Gemm",
    since=7,
    typed_by=1,
    memory=native_memory("Gemm"),
    gradient=gradient,
    reference=reference,
    error_bound=error_bound,
    backends=with_onnxruntime("Gemm"),
    cases=cases,
)
