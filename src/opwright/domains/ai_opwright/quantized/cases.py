from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from opwright.dtypes import Array
from opwright.registry.cases import Case, normal

# Rows, depth and columns.
_TESTS = ((3, 19, 33), (17, 130, 70))
_BENCHMARKS = (
    (1, 1024, 4096),
    (16, 384, 1536),
    (1024, 384, 1536),
    (1024, 1536, 384),
    (504, 1024, 4096),
)


def weights(rng: np.random.Generator, depth: int, columns: int) -> tuple[Array, Array, Array]:
    """Codes, scales and a bias. Seven bits keep ONNX Runtime from saturating, as the peer."""
    codes = rng.integers(-63, 64, (depth, columns), "int8")
    scales = rng.uniform(0.5, 1, columns) / (36 * depth**0.5)
    return codes, scales.astype("float32"), *normal("float32", (columns,))(rng)  # type: ignore[return-value]


def _inputs(order: str, sizes: tuple[int, int, int], rng: np.random.Generator) -> tuple[Any, ...]:
    rows, depth, columns = sizes
    given: dict[str, Any] = dict(zip("bsc", weights(rng, depth, columns), strict=True))
    given |= {
        "x": normal("float32", (rows, depth))(rng)[0],
        "a": rng.integers(0, 256, (rows, depth), "uint8"),
    }
    given |= {"t": np.array(0.01, "float32"), "z": np.array(117, "uint8"), "_": None}
    return tuple(given[letter] for letter in order)


def product_cases(
    prefix: str, order: str, large: bool = False, **attributes: Any
) -> Iterator[Case]:
    """``order`` spells the inputs.

    x is floats, and a is codes with the scale t and the zero point z. b is the weights, with the
    scales s and the bias c. _ is left out.
    """
    for sizes in (*_TESTS, *(_BENCHMARKS if large else _BENCHMARKS[1:2])):
        yield Case(
            f"{prefix}-{'x'.join(map(str, sizes))}",
            "TEST" if sizes in _TESTS else "BENCHMARK",
            "int8",
            partial(_inputs, order, sizes),
            attributes,
            constants=tuple(i for i, letter in enumerate(order) if letter in "bsctz"),
            multiply_adds=int(np.prod(sizes)),
        )
