import math
from collections.abc import Iterator

import numpy as np

from opwright.domains.standard.gelu.reference import erfc, ulp, widen
from opwright.dtypes import Array
from opwright.extending.register import register_operator
from opwright.registry.backends import NativeBackend
from opwright.registry.cases import Case, normal


def _reference(x: Array) -> Array:
    z = widen(x)
    # Near zero the complement cancels, and the Taylor series is short.
    near = np.clip(z, -0.5, 0.5)
    terms = ((-1) ** n * near ** (2 * n + 1) / (math.factorial(n) * (2 * n + 1)) for n in range(16))
    return np.where(np.abs(z) < 0.5, sum(terms) / np.sqrt(np.arctan(z.dtype.type(1))), 1 - erfc(z))


def _cases() -> Iterator[Case]:
    yield Case("3x37", "TEST", "float64", normal("float64", (3, 37)))


register_operator(
    "Erf",
    since=9,
    gradient=lambda g, dy, x: g.Mul(dy, g.Mul(g.Exp(g.Neg(g.Mul(x, x))), 2 / math.sqrt(math.pi))),
    reference=_reference,
    error_bound=lambda exact, x: 4 * ulp(exact, x.dtype),
    backends=(
        NativeBackend(
            name="scalar",
            op_type="Erf",
            vectorised=False,
            merit="ONNX Runtime lacks it in float64",
        ),
    ),
    cases=_cases,
)
