from collections.abc import Callable, Iterator, Sequence

from opwright.registry.cases import Case, normal
from opwright.registry.node_types import native_dtypes

_TESTS, _BENCHMARKS = ((2, 3, 5), (1, 2, 67)), ((1, 16, 384), (8, 128, 384), (1, 512, 4096))


def norm_cases(
    prefix: str, inputs: str, dtypes: Sequence[str] = ()
) -> Callable[[], Iterator[Case]]:
    """``inputs`` has an x for each that is shaped like the result, and an r for each row."""

    def cases() -> Iterator[Case]:
        for dtype in dtypes or native_dtypes("LayerNormalization"):
            for shape in (*_TESTS, *(_BENCHMARKS if dtype == "float32" else ())):
                yield Case(
                    f"{prefix}-{'x'.join(map(str, shape))}",
                    "TEST" if shape in _TESTS else "BENCHMARK",
                    dtype,
                    normal(dtype, *(shape if kind == "x" else shape[-1:] for kind in inputs)),
                    {"epsilon": 2.0**-17},
                    constants=tuple(i for i, kind in enumerate(inputs) if kind == "r"),
                    gated=dtype == "float32",
                )

    return cases
