"""What an operator's shape rule is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

Dim: TypeAlias = int | str | None
"""A size, a symbol, or nothing known."""
Shape: TypeAlias = Sequence[Dim] | None
"""None where even the rank is unknown."""
MADE_UP = "?#"
"""Begins the name that lowering gives to a size without one."""


def as_shown(dim: Dim) -> Dim:
    """Users see no name that is made up."""
    return None if isinstance(dim, str) and MADE_UP in dim else dim


class TensorInfo(NamedTuple):
    dtype: str | None
    shape: tuple[Dim, ...] | None


def _broadcast_pair(first: Dim, second: Dim) -> Dim:
    if first == 1 or second == 1 or first == second:
        return second if first == 1 else first
    return next((dim for dim in (first, second) if isinstance(dim, int)), None)


@dataclass
class ShapeContext:
    inputs: Sequence[TensorInfo | None]
    """None for an optional input that is absent."""
    attributes: Mapping[str, Any]
    """With the schema's defaults filled in."""
    constraints: list[tuple[Dim, Dim]] = field(default_factory=list)
    """Pairs that must turn out equal at run time."""
    broadcast_pair: Callable[[Dim, Dim], Dim] = field(
        default=_broadcast_pair, repr=False, compare=False
    )

    def broadcast(self, *shapes: Sequence[Dim]) -> tuple[Dim, ...]:
        columns = zip_longest(*map(reversed, shapes), fillvalue=1)
        return tuple(reduce(self.broadcast_pair, column) for column in columns)[::-1]

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def shape(self, index: int) -> tuple[Dim, ...] | None:
        info = self.inputs[index] if index < len(self.inputs) else None
        return info.shape if info else None

    def require_rank(self, index: int, rank: int) -> tuple[Dim, ...]:
        shape = self.shape(index)
        if shape is None:
            return (None,) * rank
        if len(shape) != rank:
            shown = list(map(as_shown, shape))
            raise ValueError(f"input {index} must have rank {rank}, but its shape is {shown}")
        return shape

    def require_equal(self, first: Dim, second: Dim, what: str = "two dimensions") -> Dim:
        """The better known of two dimensions that must agree."""
        if first is None or second is None or first == second:
            return second if first is None else first
        if isinstance(first, int) and isinstance(second, int):
            raise ValueError(f"{what} must be equal, but are {first} and {second}")
        self.constraints.append((first, second))
        return second if isinstance(second, int) else first


ShapeRule: TypeAlias = Callable[[ShapeContext], Shape | Sequence[Shape]]
"""Returns the output's shape, or one for each output where the schema has several."""
