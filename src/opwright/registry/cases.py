"""The inputs that an operator is tested and timed on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from opwright.dtypes import Array


@dataclass(frozen=True)
class Case:
    name: str
    kind: Literal["TEST", "BENCHMARK"]
    dtype: str
    make: Callable[[np.random.Generator], tuple[Array, ...]] = field(repr=False)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    constants: tuple[int, ...] = ()
    """The inputs that a model holds as initializers."""

    def inputs(self, seed: int = 0) -> tuple[Array, ...]:
        return self.make(np.random.default_rng(seed))


def normal(
    dtype: str, *shapes: tuple[int, ...]
) -> Callable[[np.random.Generator], tuple[Array, ...]]:
    """Makes one standard normal array per shape."""
    return lambda rng: tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)
