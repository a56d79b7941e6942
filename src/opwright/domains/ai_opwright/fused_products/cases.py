from collections.abc import Iterator

from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.registry.cases import Case, normal


def _epilogues(
    prefix: str, a: tuple[int, ...], b: tuple[int, ...], **formula: float
) -> Iterator[Case]:
    bias, result = (33,), (*a[:-1], 33)
    for dtype in DTYPES:
        for name, activation, addends in (
            ("bias", "", [bias]),
            ("bias-gelu", "gelu", [bias]),
            ("bias-gelu-tanh", "gelu_tanh", [bias]),
            ("bias-silu", "silu", [bias]),
            ("bias-relu-residual", "relu", [bias, result]),
            ("bias-silu-gated", "silu", [bias, result]),
        ):
            attributes = {**formula, "activation": activation, "gated": int("gated" in name)}
            yield Case(
                f"{prefix}-{name}", "TEST", dtype, normal(dtype, a, b, *addends), attributes, (1, 2)
            )


def gemm_cases() -> Iterator[Case]:
    return _epilogues("fused", (5, 19), (33, 19), transB=1, alpha=0.5, beta=-2.0)


def matmul_cases() -> Iterator[Case]:
    return _epilogues("matmul-fused", (2, 5, 19), (19, 33))
