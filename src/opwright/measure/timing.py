"""The one timing engine: warm up, batch short calls, and take turns."""

import gc
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import repeat as repeated
from time import perf_counter
from typing import TypeAlias

import numpy as np

from opwright.arguments import real_number, whole_number
from opwright.measure.quiet import Patience

Call: TypeAlias = Callable[[], object]

WARMUP = 2
MOST_SAMPLES, FEWEST_SAMPLES = 41, 5
_SAMPLE_SECONDS = 5e-4  # long enough that reading the clock does not count
_CACHE_MATTERS_SECONDS = 1e-2
_MOST_REFILLS = 8  # a last-level cache gives up its old lines only over several calls


@dataclass(frozen=True)
class Timing:
    """In seconds per call."""

    median: float
    p90: float
    iqr: float
    calls_per_sample: int
    samples: tuple[float, ...]

    def __post_init__(self) -> None:
        if not self.samples or not all(0 < t < math.inf for t in (self.median, self.p90)):
            raise ValueError("a timing needs samples, and they must be positive")

    @classmethod
    def of(cls, samples: Iterable[float], calls_per_sample: int = 1) -> "Timing":
        kept = tuple(samples)
        low, median, high, p90 = map(float, np.percentile(kept, [25, 50, 75, 90]))
        return cls(median, p90, high - low, calls_per_sample, kept)


@dataclass(frozen=True)
class Measurement:
    timings: dict[str, Timing]
    order: tuple[tuple[str, ...], ...]
    """For each round, the candidates in the order in which they ran."""
    disturbed: int = 0
    """With ``wait``, the samples that were taken on a shared core all the same."""


def at_least(name: str, value: int, least: int) -> None:
    if whole_number(name, value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check_amount(name: str, value: float) -> None:
    if not 0 <= real_number(name, value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")


def check_counts(repeat: int | None, warmup: int) -> None:
    if repeat is not None:
        at_least("repeat", repeat, 1)
    at_least("warmup", warmup, 0)


def measure(
    calls: Mapping[str, Call],
    repeat: int | None = None,
    warmup: int = WARMUP,
    *,
    seconds: float = 1.0,
    most: int = MOST_SAMPLES,
    track: Callable[[range], Iterable[int]] = iter,
    wait: float = 0,
) -> Measurement:
    """Time callables against one another.

    Args:
        calls: The candidates, by name. What a call returns is dropped at once.
        repeat: Samples of each. By default as many as fit in ``seconds``, from 5 to ``most``.
        warmup: Untimed calls of each, before any sample.
        track: Wraps the rounds, as a progress bar does.
        wait: Seconds to spend, in all, on avoiding another thread on this one's core.
    """
    check_counts(repeat, warmup)
    check_amount("wait", wait)
    if not calls:
        raise ValueError("there is nothing to time")
    names, patience = list(calls), Patience(wait)
    for call in calls.values():
        _time(call, warmup)
    batches = {name: _calibrate(call) for name, call in calls.items()}
    if repeat is None:
        affordable = int(seconds / sum(taken for _, taken in batches.values()))
        repeat = min(most, max(FEWEST_SAMPLES, affordable))
    slowest = max(taken / count for count, taken in batches.values())
    refills = min(_MOST_REFILLS, max(1, int(_CACHE_MATTERS_SECONDS / slowest)))
    samplers = {name: partial(_sample, calls[name], *batches[name], refills) for name in names}

    samples: dict[str, list[float]] = {name: [] for name in names}
    order = []
    collecting = gc.isenabled()
    gc.disable()
    try:
        for index in track(range(repeat)):
            first = index % len(names)
            order.append((*names[first:], *names[:first]))
            for name in order[-1]:
                samples[name].append(patience.sample(samplers[name]))
    finally:
        if collecting:
            gc.enable()
    timings = {name: Timing.of(samples[name], batches[name][0]) for name in names}
    return Measurement(timings, tuple(order), patience.disturbed)


def _sample(call: Call, count: int, expected: float, refills: int) -> float:
    if expected < _CACHE_MATTERS_SECONDS:
        _time(call, refills)  # the last candidate left its own data in the caches
    return _time(call, count) / count


def _time(call: Call, count: int) -> float:
    start = perf_counter()
    for _ in repeated(None, count):
        call()
    return perf_counter() - start


def _calibrate(call: Call) -> tuple[int, float]:
    """How many calls make one sample, and how long they take."""
    count = 1
    while True:
        taken = _time(call, count)
        if _SAMPLE_SECONDS <= taken < _CACHE_MATTERS_SECONDS:
            taken = min(taken, _time(call, count))  # it may have been an interruption
        if taken >= _SAMPLE_SECONDS:
            return count, taken
        count *= 2
