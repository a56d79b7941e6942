"""An int8 product as lowering leaves it: with its quantising, its scales and an epilogue."""

from functools import partial

from opwright.domains.ai_opwright.quantized.cases import product_cases
from opwright.domains.ai_opwright.quantized.coverage import backends, product_shape
from opwright.domains.ai_opwright.quantized.decomposition import decompose
from opwright.domains.ai_opwright.quantized.fusions import FUSIONS
from opwright.domains.ai_opwright.quantized.reference import error_bound, reference
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN
from opwright.registry.native import native_memory, native_schema

register_recent(
    "QuantizedMatMul",
    DOMAIN,
    schema=native_schema(
        "QuantizedMatMul",
        "MatMulInteger times both scales, plus C, then an activation, plus or times R. "
        "It quantises a float32 A itself.",
    ),
    shape_rule=lambda context: [product_shape(context), [2]],
    memory=native_memory("QuantizedMatMul"),
    reference=reference,
    error_bound=error_bound,
    backends=backends("QuantizedMatMul"),
    fusions=FUSIONS,
    decomposition=decompose,
    cases=partial(product_cases, "quantized", "xb___sc", large=True),
)
