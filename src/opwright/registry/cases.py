"""The inputs that an operator is tested and timed on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from opwright.dtypes import SHORT_NAMES, Array
from opwright.registry.tuning import tuning_parameters

Kind: TypeAlias = Literal["TEST", "BENCHMARK"]
Maker: TypeAlias = Callable[[np.random.Generator], tuple[Any, ...]]
"""Gives an array for each input, or None for one that is left out."""


@dataclass(frozen=True)
class Case:
    name: str
    kind: Kind
    """TEST where the reference is quick to compute. Benchmarks time both kinds."""
    dtype: str
    make: Maker = field(repr=False)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    constants: tuple[int, ...] = ()
    """The inputs that a model holds as initializers."""
    multiply_adds: int = 0
    """The work that the machine's FMA peak limits; 0 where only memory does."""
    rowwise: bool = False
    """Each output row depends on that row of the first input alone, so rows can be sampled."""
    disable: tuple[str, ...] = ()
    """For the Session, to time a route other than the best."""
    gated: bool = True
    """Whether a benchmark must agree with ONNX Runtime and keep up with it, or just reports it."""
    peer_bound: Callable[..., float] | None = field(default=None, repr=False)
    """Where ONNX Runtime is known to be inexact: how far off it may be, given the arguments."""
    selected: Callable[..., Array] | None = field(default=None, repr=False)
    """For an output of indices: takes them and the inputs, and gives the exact values that they
    select. Those are held to the first output's contract, so a near tie may go either way."""

    def inputs(self, seed: int = 0) -> tuple[Array, ...]:
        return self.make(np.random.default_rng(seed))


def normal(dtype: str, *shapes: tuple[int, ...]) -> Maker:
    """Makes one standard normal array per shape."""
    return lambda rng: tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)


def rows_around_threshold(family: str, dtype: str, work_per_row: int) -> dict[str, int]:
    """The most rows that a kernel leaves to one thread, and the fewest that it shares out."""
    [parameter] = tuning_parameters().where(key=f"{family}.{SHORT_NAMES[dtype]}.parallel_threshold")
    shared = max(1, -(-parameter.default // work_per_row))
    return {"below-threshold": shared - 1, "at-threshold": shared}
