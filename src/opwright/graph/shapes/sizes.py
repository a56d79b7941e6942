"""Sizes that depend on the inputs', as polynomials in symbols that are never negative."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import count
from typing import TypeAlias

from opwright.registry.shape_rule import MADE_UP

Monomial: TypeAlias = tuple[int, ...]
"""A product of symbols, by their numbers, in order."""


class Symbolic:
    """Never a plain number: arithmetic gives an int wherever the symbols cancel."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Symbolic) and self.terms == other.terms)

    def __add__(self, other: "Size") -> "Size":
        return _total([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: "Size") -> "Size":
        return _total(
            (tuple(sorted(first + second)), a * b)
            for first, a in self.terms.items()
            for second, b in _terms(other).items()
        )

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: int) -> "Size":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = int | Symbolic
Sizes: TypeAlias = tuple[Size, ...]
_MOST_TERMS, _HIGHEST_DEGREE = 8, 8


def _terms(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Symbolic) else {(): int(size)}


def _total(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    sums = {monomial: factor for monomial, factor in sums.items() if factor}
    return Symbolic(sums) if any(sums) else sums.get((), 0)


def is_unwieldy(size: Size) -> bool:
    """A graph that keeps multiplying its sizes must not make loading slow."""
    terms = _terms(size)
    return len(terms) > _MOST_TERMS or max(map(len, terms)) > _HIGHEST_DEGREE


def newest_symbol(size: Size) -> int:
    """Its number, or -1 for a plain number. The inputs' own symbols are the oldest."""
    return max((symbol for monomial in _terms(size) for symbol in monomial), default=-1)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def at_least(size: Size, bound: Size) -> bool:
    """Is that certain, whatever the symbols are?"""
    return min(_terms(size - bound).values()) >= 0


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """None unless the division leaves nothing over, whatever the symbols are."""
    if divisor == 0:
        return None

    def leading(size: Size) -> tuple[Monomial, int]:
        return max(_terms(size).items(), key=lambda term: (len(term[0]), term[0][::-1]))

    (symbols, factor), quotient = leading(divisor), _total([])
    while dividend != 0:
        monomial, multiple = leading(dividend)
        rest = list(monomial)
        for symbol in symbols:
            if symbol not in rest:
                return None
            rest.remove(symbol)
        if multiple % factor:
            return None
        step = _total([(tuple(rest), multiple // factor)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


class Symbols:
    """Makes the symbols of one model. What no polynomial can express gets one of its own."""

    def __init__(self, names_all: bool = False) -> None:
        self._numbers, self._names_all = count(), names_all
        self._names: dict[int, str] = {}
        self._by_key: dict[Hashable, Symbolic] = {}
        self._lost: set[Size] = set()
        self._covers: dict[Size, set[Size]] = {}

    def new(self, name: str | None = None) -> Symbolic:
        number = next(self._numbers)
        if name or self._names_all:
            self._names[number] = name or f"{MADE_UP}{number}"
        return Symbolic({(number,): 1})

    def named(self, name: str) -> Symbolic:
        return self._once(name, name)

    def lost(self, name: str | None = None) -> Symbolic:
        """For a size that depends on data, or that no rule follows."""
        symbol = self.new(name)
        self._lost.add(symbol)
        return symbol

    @property
    def count_lost(self) -> int:
        return len(self._lost)

    def is_lost(self, size: Size) -> bool:
        return size in self._lost

    def _once(self, key: Hashable, name: str | None = None) -> Symbolic:
        if key not in self._by_key:
            self._by_key[key] = self.new(name)
        return self._by_key[key]

    def floor_quotient(self, dividend: Size, divisor: Size) -> Size:
        """For a result that is not negative."""
        if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
            return dividend // divisor
        exact = exact_quotient(dividend, divisor)
        return self._once(("/", dividend, divisor)) if exact is None else exact

    def least(self, first: Size, second: Size) -> Size:
        """Of two sizes that are not negative."""
        if first == 0 or at_least(second, first):
            return first
        if second == 0 or at_least(first, second):
            return second
        result = self._once(("min", frozenset((first, second))))
        # Cut at 2 or more, a length broadcasts with the whole of it only by being equal to it.
        for whole, limit in ((first, second), (second, first)):
            if at_least(limit, 2):
                self._covers.setdefault(whole, set()).add(result)
        return result

    def positive_part(self, size: Size) -> Size:
        if at_least(size, 0):
            return size
        return 0 if at_least(0, size) else self._once(("max", size))

    def broadcast(self, first: Size, second: Size) -> Size:
        """Given that the two do broadcast. A symbol may turn out to be 1."""
        if first == second or second == 1 or second in self._covers.get(first, ()):
            return first
        if first == 1 or first in self._covers.get(second, ()):
            return second
        if isinstance(first, int) or isinstance(second, int):
            return first if isinstance(first, int) else second
        result = self._once(("broadcast", frozenset((first, second))))
        if result not in self._covers:
            inner = (self._covers.get(size, ()) for size in (first, second))
            self._covers[result] = {first, second}.union(*inner)
        return result

    def meet(self, first: Size, second: Size) -> bool:
        """Have the two been broadcast together, or the cuts of them that `least` made?"""
        if isinstance(first, int) or isinstance(second, int):
            return False
        sides = [{size, *self._covers.get(size, ())} for size in (first, second)]
        return any(not any(map(met.isdisjoint, sides)) for met in self._covers.values())

    def spelled(self, size: Size) -> int | str | None:
        """As ONNX shows a dimension. None if it has a symbol without a name."""
        if isinstance(size, int):
            return size
        parts = []
        for monomial, factor in sorted(size.terms.items(), key=lambda t: (not t[0], t[1] < 0, t)):
            if not all(symbol in self._names for symbol in monomial):
                return None
            factors = [self._names[symbol] for symbol in monomial]
            if len(factors) > 1 or factor != 1:
                factors = [name if name.isidentifier() else f"({name})" for name in factors]
            if abs(factor) != 1 or not factors:
                factors.insert(0, str(abs(factor)))
            parts += ["-" if factor < 0 else "+", "*".join(factors)]
        return " ".join(parts).removeprefix("+ ")
