"""A fusion is a pattern, a check that gives reasons, and a rewrite."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import onnx_ir as ir

from opwright.registry.values import shape_of
from opwright.rewrite.constants import is_scalar, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.patterns import Match, PatternFunction, Patterns, Search


class Refusal(Exception):
    """The pattern is there, but fusing it could change the model's meaning."""


class Unrelated(Refusal):
    """The operators line up by chance, so this is not even a near miss to report."""


def _always(match: Match) -> None:
    pass


@dataclass(frozen=True)
class Fusion:
    name: str
    patterns: Sequence[PatternFunction] | Search
    """onnxscript pattern functions, whose commutative operands match in either order; or code."""
    rewrite: Callable[[Emitter, Match], ir.Value | Sequence[ir.Value]]
    """May raise Refusal, as the check does."""
    check: Callable[[Match], None] = _always
    lowering: bool = False
    """Writes ai.opwright nodes, so it runs only for a Session or ``optimize``."""
    shareable: Collection[str] = ()
    """Operators of the pattern that are cheap enough to stay behind for other readers."""
    cancels: bool = False
    """The pattern's own gradient would lose its digits, so the fused node's rule is used."""

    last_resort: bool = False
    """Tried after the others that end at the same node."""
    explained: tuple[str, ...] = ()
    """Operators on whose rows ``explain()`` says why a match was refused."""

    @cached_property
    def finder(self) -> Patterns | Search:
        return self.patterns if isinstance(self.patterns, Search) else Patterns(self.patterns)


def fixed_scalar(value: ir.Value, rank: int) -> float:
    """The number in a constant that is combined with a tensor of at least this rank."""
    found = scalar(value)
    if found is None:
        raise Refusal(
            f"{value.name!r} is not a fixed scalar: it has many values, or a feed can set it"
        )
    if len(shape_of(value) or ()) > rank:
        raise Refusal(f"{value.name!r} could raise the result's rank")
    return found


def require_scalar(value: ir.Value, expected: float, rank: int, formula: str) -> None:
    found = fixed_scalar(value, rank)
    if not is_scalar(value, expected):
        raise Refusal(f"{value.name!r} is {found:.9g}, where {formula} has {expected:.9g}")
