"""LayerNorm and RMSNorm, with the sum before them."""

from functools import partial

from opwright.domains.ai_opwright.norms import as_a_batch, neighbours, spellings
from opwright.domains.ai_opwright.norms.cases import norm_cases
from opwright.domains.ai_opwright.norms.coverage import MERIT, NORMS
from opwright.domains.ai_opwright.norms.decomposition import decompose
from opwright.domains.ai_opwright.norms.reference import error_bound, reference
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext

_RESIDUAL = 3
_FUSIONS = {
    "LayerNormalization": (spellings.SPELLED_OUT, as_a_batch.FUSION, *neighbours.FUSIONS),
    "RMSNormalization": (spellings.SIMPLIFIED,),
}


def _shapes(context: ShapeContext) -> list[Shape]:
    shape = context.shape(0)
    if context.has(_RESIDUAL):
        residual = context.shape(_RESIDUAL)
        shape = None if shape is None or residual is None else context.broadcast(shape, residual)
    return [shape, shape, [2]]


for _op_type, _centres in NORMS.items():
    register_recent(
        _op_type,
        DOMAIN,
        schema=native_schema(_op_type, f"The standard {_op_type} of X + Residual + Offset."),
        shape_rule=_shapes,
        memory=native_memory(_op_type),
        reference=partial(reference, _centres),
        error_bound=partial(error_bound, _centres),
        backends=(NativeBackend(name="simd", op_type=_op_type, merit=MERIT),),
        fusions=_FUSIONS[_op_type],
        decomposition=partial(decompose, _centres),
        cases=norm_cases("residual", "xrrx"),
    )
