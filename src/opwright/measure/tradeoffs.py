"""Which precision to ship: the speed, memory and error of each, on one model's own inputs."""

import bisect
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opwright import _core
from opwright.arguments import real_number, thread_count
from opwright.graph.source import ModelLike, Source, read_source
from opwright.measure.comparison import prepare_feeds
from opwright.measure.memory import added_memory
from opwright.measure.output_errors import ErrorFunction, error_function
from opwright.measure.reference_run import ReferenceRun
from opwright.measure.stock import ONNXRUNTIME, PeerUnavailable, Run, open_stock, stock_run
from opwright.measure.timing import Call, Timing, check_counts, measure
from opwright.measure.tracing import trace
from opwright.output.display import duration, progress_bar, times
from opwright.output.tables import Table
from opwright.registry.selection import PRECISIONS, make_options
from opwright.runtime.session import Session

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PRODUCTS = ("MatMul", "Gemm", "Attention", "Conv", "Gather")
_ROUNDING = 2e-6  # a step that adds less is exact already
_WORTH_A_LOSS = 1.05  # a smaller gain is within the noise of a timing


@dataclass(frozen=True)
class Tradeoff:
    name: str
    speedup: float | None
    """ONNX Runtime's median over this one's; None if it cannot run the model."""
    error: float
    memory: int | None
    """Bytes that loading and one run add at their peak; None if that was not measured."""
    timing: Timing
    options: dict[str, Any] | None
    """For `Session`; None on ONNX Runtime's own row."""

    @property
    def latency(self) -> float:
        return self.timing.median


@dataclass(frozen=True)
class _Shown:
    name: str
    latency: str
    speedup: str
    error: str
    memory: str


class Tradeoffs(Table[Tradeoff]):
    def __init__(
        self, rows: Iterable[Tradeoff], notes: Iterable[str], meaning: str, budget: float | None
    ) -> None:
        super().__init__(Tradeoff, rows, notes)
        self.meaning, self.budget = meaning, budget

    @property
    def best(self) -> Tradeoff | None:
        """The fastest of ours within the budget. Of those about as fast, the most accurate."""
        if self.budget is None:
            raise ValueError("no budget was given; pass one to tradeoffs, as in budget=1e-3")
        fitting = [row for row in self if row.options is not None and row.error <= self.budget]
        # A precision that changes nothing here must not win by the luck of its timing.
        fitting = [*{(r.error, "skip" in r.name): r for r in reversed(fitting)}.values()]
        limit = _WORTH_A_LOSS * min((row.latency for row in fitting), default=0)
        return min((r for r in fitting if r.latency <= limit), key=lambda r: r.error, default=None)

    @property
    def options(self) -> dict[str, Any]:
        """Those of `best`, as in ``Session(model, **result.options)``."""
        if (best := self.best) is None:
            raise ValueError(self._verdict())
        return dict(best.options or {})

    def plot(self) -> "Figure":
        from opwright.measure.error_plots import plot_tradeoffs  # matplotlib is slow to import

        return plot_tradeoffs(self, self.meaning, self.budget)

    def _verdict(self) -> str:
        if best := self.best:
            return f"Within a budget of {self.budget:g}, choose {best.name}: {best.options}."
        least = min(row.error for row in self if row.options is not None)
        return f"No options meet a budget of {self.budget:g}: the least error is {least:.1e}."

    def _shown(self) -> Table[_Shown]:
        rows = (
            _Shown(
                r.name,
                duration(r.latency),
                times(r.speedup),
                f"{r.error:.1e}",
                "" if r.memory is None else f"{r.memory / 1e6:.0f} MB",
            )
            for r in self
        )
        return Table(
            _Shown, rows, [*self.notes, *([] if self.budget is None else [self._verdict()])]
        )

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown()._repr_html_()


@dataclass
class _Trial:
    """One model, its feeds and its right answers."""

    source: Source
    feeds: dict[str, Any]
    threads: int
    shared: dict[str, Any]
    reference: list[Any]
    judge: ErrorFunction
    padded: dict[int, Any] = field(default_factory=dict)
    """By output, the places that skipping the padding makes zero."""

    def options(self, **own: Any) -> dict[str, Any]:
        kept = sorted({*self.shared.get("keep_exact", ()), *own.get("keep_exact", ())})
        return {**self.shared, **own, **({"keep_exact": kept} if kept else {})}

    def open(self, options: Mapping[str, Any]) -> Run:
        return partial(Session(self.source, self.threads, **options).run, None, self.feeds)

    def error(self, run: Run) -> float:
        found, exact = (self._without_padding(outputs) for outputs in (run(), self.reference))
        error = float(self.judge(found, exact))
        return math.inf if math.isnan(error) else error

    def _without_padding(self, outputs: Sequence[Any]) -> list[Any]:
        return [
            np.where(self.padded[i], np.zeros((), x.dtype), x) if i in self.padded else x
            for i, x in enumerate(outputs)
        ]


def tradeoffs(
    model: ModelLike,
    feeds: Mapping[str, Any] | None = None,
    threads: int | None = None,
    *,
    error: str | ErrorFunction | None = None,
    budget: float | None = None,
    dims: Mapping[str, int] | None = None,
    memory: bool = True,
    repeat: int | None = None,
    progress: bool | None = None,
    **session_options: Any,
) -> Tradeoffs:
    """Time ONNX Runtime and each precision and padding mode, and measure what each costs.

    Args:
        feeds: Real ones, since errors depend on them. Without any, some are made up from ``dims``.
        error: ``"cosine"``, ``"labels"``, ``"relative"``, or a function of the outputs and the
            reference's, which is the graph in float64. By default, what suits each output.
        budget: The largest error that you accept. Where a precision misses it, the nodes that add
            the most error are kept exact until it is met. See the result's ``options``.
        memory: Whether to measure it, which takes a fresh process for each row, and Linux.
        repeat: Samples of each; by default as many as fit in about two seconds.

    The other options are those of `Session`, and hold for every row of ours.
    """
    if fixed := sorted(session_options.keys() & {"precision", "padding"}):
        raise TypeError(f"tradeoffs tries every {fixed[0]} itself")
    if budget is not None and not real_number("budget", budget) >= 0:
        raise ValueError(f"budget must be 0 or more, not {budget}")
    check_counts(repeat, 0)
    checked = make_options(**session_options)
    shared = {
        name: sorted(getattr(checked, name)) if name in ("disable", "keep_exact") else value
        for name, value in session_options.items()
    }
    source, count = read_source(model), thread_count(threads) or _core.default_threads()
    _, ready, notes = prepare_feeds(source, feeds, dims, {}, 0)
    exact = ReferenceRun(source, ready, count)
    reference = exact.outputs()
    judge, meaning = error_function(
        error, [v.name or "" for v in exact.model.graph.outputs], reference
    )
    trial = _Trial(source, ready, count, shared, reference, judge)
    notes.append(f"The error is the {meaning}, against the graph in float64.")

    runs: dict[str, Run] = {}
    try:
        runs[ONNXRUNTIME] = stock_run(open_stock(source, count, "hosted"), ready)
    except PeerUnavailable as reason:
        notes.append(f"{reason}.")
    chosen = dict(_candidates(trial, notes))
    runs |= {
        name: trial.open(options)
        for name, options in progress_bar(chosen.items(), "loading", progress)
    }
    errors = {name: trial.error(run) for name, run in runs.items()}
    if budget is not None:
        for name, options in _within_budget(trial, dict(chosen), errors, budget):
            chosen[name], runs[name] = options, trial.open(options)
            errors[name] = trial.error(runs[name])

    track = partial(progress_bar, label="timing", shown=progress)
    timings = measure(runs, repeat, 1, seconds=2.0, track=track).timings
    where = model if isinstance(model, str | os.PathLike) else source
    setups = {name: partial(_fresh_run, where, ready, count, chosen.get(name)) for name in runs}
    peaks = _peaks(setups, notes, progress) if memory else {}
    stock = timings.get(ONNXRUNTIME)
    rows = (
        Tradeoff(
            name,
            stock.median / timing.median if stock else None,
            errors[name],
            peaks.get(name),
            timing,
            chosen.get(name),
        )
        for name, timing in timings.items()
    )
    return Tradeoffs(rows, notes, meaning, budget)


def _candidates(trial: _Trial, notes: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    for precision in PRECISIONS:
        yield precision, trial.options(precision=precision)
    if "avx512_bf16" not in make_options(**trial.shared).isa:
        notes.append("On this machine bf16 is the same as exact: that takes bfloat16 instructions.")
    kept, skipped = (
        Session(trial.source, trial.threads, **trial.options(padding=p)) for p in ("keep", "skip")
    )
    if not kept.explain().could_skip_padding:
        return
    outputs = zip(kept.run(None, trial.feeds), skipped.run(None, trial.feeds), strict=True)
    for index, (whole, part) in enumerate(outputs):
        if isinstance(part, np.ndarray) and part.ndim > 1 and part.dtype.kind not in "OSU":
            zeroed = whole.any(axis=-1, keepdims=True) & ~part.any(axis=-1, keepdims=True)
            trial.padded |= {index: zeroed} if zeroed.any() else {}
    if trial.padded:
        notes.append("Skipping the padding makes its outputs zero, so no row's error counts them.")
    for precision in PRECISIONS:
        yield f"{precision} + skip", trial.options(precision=precision, padding="skip")


def _within_budget(
    trial: _Trial, chosen: Mapping[str, dict[str, Any]], errors: Mapping[str, float], budget: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """For each precision that misses it, the fewest of its worst steps to keep exact."""
    for precision in PRECISIONS[1:]:
        name = next(n for n in (f"{precision} + skip", precision) if n in chosen)
        if errors[name] <= budget or errors[name.replace(precision, "exact")] > budget:
            continue
        steps = _worst_products(trial, chosen[name])

        def keeping(count: int, name: str = name, steps: list[list[str]] = steps) -> dict[str, Any]:
            return trial.options(
                **{**chosen[name], "keep_exact": [n for s in steps[:count] for n in s]}
            )

        def is_met(count: int) -> bool:
            return trial.error(trial.open(keeping(count))) <= budget

        # With every step kept, it would only be the exact row again.
        if (count := bisect.bisect_left(range(len(steps)), True, 1, key=is_met)) < len(steps):
            yield f"{name}, {count} of {len(steps)} steps exact", keeping(count)


def _worst_products(trial: _Trial, options: Mapping[str, Any]) -> list[list[str]]:
    nodes = ReferenceRun(trial.source, {}, 1).model.graph
    products = {node.name for node in nodes if any(word in node.op_type for word in _PRODUCTS)}
    rows = trace(
        trial.source, trial.feeds, threads=trial.threads, progress=False, **options
    ).ranked()
    return [
        names
        for row in rows
        if row.own_error > _ROUNDING and (names := [name for name in row.nodes if name in products])
    ]


def _peaks(setups: Mapping[str, Any], notes: list[str], progress: bool | None) -> dict[str, int]:
    peaks: dict[str, int] = {}
    try:
        for name, setup in progress_bar(setups.items(), "memory", progress):
            peaks |= added_memory({name: setup}, peak=True)
    except ValueError as error:  # such as an operator that only this process knows
        notes.append(f"Memory was not measured: {error}.")
    return peaks


def _fresh_run(model: ModelLike, feeds: dict[str, Any], threads: int, options: Any) -> Call:
    def load_and_run() -> object:
        if options is None:
            return stock_run(open_stock(read_source(model), threads, "hosted"), feeds)
        return Session(model, threads, **options).run(None, feeds)

    return load_and_run
