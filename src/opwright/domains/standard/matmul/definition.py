from opwright import _core
from opwright.domains.standard.gemm.backends import WITH_ONNXRUNTIME
from opwright.domains.standard.matmul.cases import cases
from opwright.domains.standard.matmul.gradient import gradient
from opwright.domains.standard.matmul.reference import error_bound, reference
from opwright.extending.register import register_operator
from opwright.registry.operator import Memory

register_operator(
    "MatMul",
    since=7,
    typed_by=1,
    memory=Memory(per_worker=_core.SCRATCH_BYTES),
    gradient=gradient,
    reference=reference,
    error_bound=error_bound,
    backends=WITH_ONNXRUNTIME,
    cases=cases,
)
