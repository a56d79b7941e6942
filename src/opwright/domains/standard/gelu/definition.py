from collections.abc import Iterator

import onnx_ir as ir

from opwright.domains.standard.gelu.gradient import gradient
from opwright.domains.standard.gelu.reference import error_bound, reference
from opwright.extending.register import register_operator
from opwright.registry.backends import native_everywhere
from opwright.registry.cases import Case, normal


def _inexact(node: ir.Node) -> str | None:
    exact = node.attributes.get_string("approximate", "none") == "none"
    return None if exact else "the kernel computes the exact GELU, not the tanh form"


def _cases() -> Iterator[Case]:
    yield Case("3x37", "TEST", "float64", normal("float64", (3, 37)))


register_operator(
    "Gelu",
    since=20,
    gradient=gradient,
    reference=reference,
    error_bound=error_bound,
    backends=native_everywhere("Gelu", "ONNX Runtime lacks it in float64", _inexact),
    cases=_cases,
)
