from opwright.domains.standard.gemm.backends import with_onnxruntime
from opwright.domains.standard.matmul.cases import cases
from opwright.domains.standard.matmul.gradient import gradient
from opwright.domains.standard.matmul.reference import error_bound, reference
from opwright.extending.register import register_operator
from opwright.registry.native import native_memory

register_operator(
    "MatMul",
    since=7,
    typed_by=1,
    memory=native_memory("MatMul"),
    gradient=gradient,
    reference=reference,
    error_bound=error_bound,
    backends=with_onnxruntime("MatMul"),
    cases=cases,
)
