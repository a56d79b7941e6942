"""An activation that follows no product of ours, in one pass."""

from collections.abc import Iterator

from opwright.domains.ai_opwright.activation.decomposition import decompose
from opwright.domains.ai_opwright.activation.fusions import FUSIONS
from opwright.domains.ai_opwright.activation.reference import error_bound, reference
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.cases import Case, normal
from opwright.registry.native import native_memory, native_schema
from opwright.registry.node_types import native_dtypes


def _cases() -> Iterator[Case]:
    for dtype in native_dtypes("Activate"):
        for name in ("gelu", "gelu_tanh", "silu"):
            make = normal(dtype, (3, 37), (37,))
            yield Case(f"{name}-3x37", "TEST", dtype, make, {"activation": name}, gated=False)
    for name in ("gelu", "gelu_tanh", "silu"):
        make = normal("float32", (128, 3072))
        yield Case(
            f"{name}-128x3072", "BENCHMARK", "float32", make, {"activation": name}, rowwise=True
        )


register_recent(
    "Activate",
    DOMAIN,
    schema=native_schema("Activate", "An activation of X + B."),
    shape_rule=lambda context: context.shape(0),
    memory=native_memory("Activate"),
    reference=reference,
    error_bound=error_bound,
    backends=(NativeBackend(name="simd", op_type="Activate", merit="one pass"),),
    fusions=FUSIONS,
    decomposition=decompose,
    cases=_cases,
)
