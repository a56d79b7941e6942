from collections.abc import Iterator

from opwright.domains.adapted.attention.reference import error_bound, reference
from opwright.domains.adapted.attention.rewriting import adapt, declines, decompose
from opwright.domains.ai_opwright.attention.adapting import MERIT
from opwright.domains.ai_opwright.attention.cases import DTYPES
from opwright.extending.register import register_recent
from opwright.registry.backends import adapted_backends
from opwright.registry.cases import Case, normal
from opwright.registry.native import tile_memory


def _cases() -> Iterator[Case]:
    for dtype in DTYPES:
        masked = normal(dtype, (2, 4, 3, 5), (2, 2, 6, 5), (2, 2, 6, 7), (3, 6))
        yield Case(
            "standard-grouped", "TEST", dtype, masked, gated=False
        )  # its mask costs two nodes
        wide = normal(dtype, *[(2, 5, 12)] * 3)
        attributes = {"is_causal": 1, "q_num_heads": 3, "kv_num_heads": 3}
        yield Case("standard-causal", "TEST", dtype, wide, attributes, gated=dtype == "float32")
    long = normal("float32", *[(1, 12, 512, 64)] * 3)
    yield Case("standard-causal-512", "BENCHMARK", "float32", long, {"is_causal": 1})


register_recent(
    "Attention",
    since=23,
    memory=tile_memory("Attention"),
    reference=reference,
    error_bound=error_bound,
    backends=adapted_backends("Attention", MERIT, adapt, declines),
    decomposition=decompose,
    cases=_cases,
)
