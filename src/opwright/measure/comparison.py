"""One model in opwright and in ONNX Runtime: latency, answers and routes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from opwright.graph.explanation import Route
from opwright.graph.source import ModelLike, Source, read_source
from opwright.measure.difference import Difference, difference
from opwright.measure.environment import Environment, describe_environment
from opwright.measure.feeds import make_feeds
from opwright.measure.stock import ONNXRUNTIME, OURS, PeerUnavailable, Run, open_stock, stock_run
from opwright.measure.timing import WARMUP, Timing, check_counts, measure
from opwright.output.display import Page, duration, progress_bar, times
from opwright.output.documents import load_document, save_document
from opwright.output.files import PathLike
from opwright.output.tables import Table
from opwright.registry.tuning import Tuning
from opwright.runtime.interface import Interface
from opwright.runtime.session import Session

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_OPERATORS_SHOWN = 5


@dataclass(frozen=True)
class Output:
    name: str
    type: str
    difference: Difference | None
    """Between the two runtimes; None if ONNX Runtime gave no answer."""


@dataclass(frozen=True)
class Error:
    output: str
    runtime: str
    error: Difference
    """From the expected value."""


@dataclass(frozen=True)
class _Latency:
    runtime: str
    median: str
    p90: str
    samples: int


@dataclass(frozen=True)
class _RouteCount:
    route: str
    kernel: str | None
    nodes: int
    operators: list[str]


def count_routes(routes: Iterable[Route]) -> Table[_RouteCount]:
    groups: dict[tuple[str, str | None], Counter[str]] = defaultdict(Counter)
    for route in routes:
        groups[route.route, route.kernel][route.op_type] += 1
    rows = []
    for (kind, kernel), counts in groups.items():
        names = [name for name, _ in counts.most_common()]
        if others := names[_MOST_OPERATORS_SHOWN:]:
            names[_MOST_OPERATORS_SHOWN:] = [f"and {len(others)} more"]
        rows.append(_RouteCount(kind, kernel, counts.total(), names))
    return Table(_RouteCount, sorted(rows, key=lambda row: row.route))


@dataclass(frozen=True, repr=False)
class Comparison(Page):
    model: str
    speedup: float | None
    """ONNX Runtime's median over ours; None if it cannot run the model."""
    timings: dict[str, Timing]
    order: tuple[tuple[str, ...], ...]
    outputs: Table[Output]
    errors: Table[Error]
    routes: Table[Route]
    notes: tuple[str, ...]
    environment: Environment

    def plot(self) -> "Figure":
        return plot_comparisons([self])

    def save(self, path: PathLike) -> None:
        save_document(path, "comparison", self)

    @staticmethod
    def load(path: PathLike) -> "Comparison":
        return load_document(path, "comparison", Comparison)

    def _parts(self) -> Iterator[str | Table[Any]]:
        yield f"{self.model} ({self.environment.setting})"
        yield from self.notes
        rows = (
            _Latency(name, duration(timing.median), duration(timing.p90), len(timing.samples))
            for name, timing in self.timings.items()
        )
        verdict = [] if self.speedup is None else [f"Speed-up: {self.speedup:.2f}× ONNX Runtime"]
        yield Table(_Latency, rows, verdict)
        if self.errors:
            yield self.errors
        unchecked = [
            o for o in self.outputs if o.difference and not self.errors.where(output=o.name)
        ]
        if unchecked:
            yield Table(Output, unchecked)
        yield count_routes(self.routes)


def plot_comparisons(comparisons: Iterable[Comparison]) -> "Figure":
    from opwright.measure.plots import latency_panels  # matplotlib is slow to import
    from opwright.output.style import literal

    def title(comparison: Comparison) -> str:
        speed = f"{times(comparison.speedup)} ONNX Runtime's speed"
        verdict = speed if comparison.speedup else "ONNX Runtime cannot run it"
        setting = literal(comparison.environment.setting, 45)
        return f"{literal(comparison.model, 70)}\n{verdict} ({setting})"

    return latency_panels([(title(each), each.timings) for each in comparisons], 2.3)


def compare(
    model: ModelLike,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    expected: Mapping[str, Any] | None = None,
    threads: int | None = None,
    isa: str | None = None,
    precision: str = "exact",
    disable: Iterable[str] = (),
    tuning: Tuning | None = None,
    padding: str = "keep",
    backend: str | None = None,
    keep_exact: Iterable[str] = (),
    repeat: int | None = None,
    warmup: int = WARMUP,
    seed: int = 0,
    name: str | None = None,
    progress: bool | None = None,
) -> Comparison:
    """Run a model here and in ONNX Runtime, on the same inputs and as many threads.

    Args:
        feeds: Without them, plausible ones are made up from ``seed``.
        dims: Sizes for the symbolic dimensions of made-up feeds.
        expected: The right answers by output name, to get each runtime's error.
        repeat: Samples of each runtime; by default as many as fit in about two seconds.
        name: What to call the model; by default its path, or its graph's name.
        progress: Whether to show a bar; by default, for long work that someone is watching.

    The other options are those of `Session`.
    """
    check_counts(repeat, warmup)
    source = read_source(model)
    graph_name, ready, notes = prepare_feeds(source, feeds, dims, expected or {}, seed)
    session = Session(
        source,
        threads,
        isa,
        precision,
        disable,
        tuning,
        padding=padding,
        backend=backend,
        keep_exact=keep_exact,
    )
    runs: dict[str, Run] = {OURS: partial(session.run, None, ready)}
    try:
        answers = {OURS: runs[OURS]()}
    except ValueError as error:
        if feeds is not None:
            raise
        shapes = ", ".join(f"{n} {list(v.shape)}" for n, v in ready.items() if hasattr(v, "shape"))
        raise ValueError(
            f"the model fails on made-up inputs ({shapes}), so give it real ones or other sizes: "
            f"{error}"
        ) from None
    try:
        runs[ONNXRUNTIME] = stock_run(open_stock(source, session.threads, session.plan), ready)
        answers[ONNXRUNTIME] = runs[ONNXRUNTIME]()
    except PeerUnavailable as error:
        notes.append(str(error))

    track = partial(progress_bar, label="timing", shown=progress)
    measured = measure(runs, repeat, warmup, seconds=2.0, track=track)
    timings, theirs = measured.timings, answers.get(ONNXRUNTIME)
    outputs = list(enumerate(session.get_outputs()))
    differences = (
        Output(arg.name, arg.type, difference(answers[OURS][i], theirs[i]) if theirs else None)
        for i, arg in outputs
    )
    errors = (
        Error(arg.name, runtime, difference(answer[i], expected[arg.name]))
        for i, arg in outputs
        for runtime, answer in answers.items()
        if expected and arg.name in expected
    )
    return Comparison(
        model=name or (os.fspath(model) if isinstance(model, str | os.PathLike) else graph_name),
        speedup=timings[ONNXRUNTIME].median / timings[OURS].median if theirs else None,
        timings=timings,
        order=measured.order,
        outputs=Table(Output, differences),
        errors=Table(Error, errors),
        routes=session.explain(),
        notes=tuple(notes),
        environment=describe_environment(session.isa, session.threads),
    )


def prepare_feeds(
    source: Source,
    feeds: Mapping[str, Any] | None,
    dims: Mapping[str, int] | None,
    expected: Mapping[str, Any],
    seed: int,
) -> tuple[str, dict[str, Any], list[str]]:
    """The graph's name, feeds that both runtimes read rightly, and what to say about them."""
    proto = source.outline()
    interface, notes = Interface(proto), []
    interface.output_names(list(expected))
    if feeds is None:
        feeds, sizes = make_feeds(proto, dims, seed)
        chosen = ", ".join(f"{name}={size}" for name, size in sizes.items())
        notes.append(f"No inputs were given, so they are made up{f' ({chosen})' if sizes else ''}.")
    elif dims:
        raise ValueError("dimensions size made-up inputs; give them or real inputs, not both")
    return proto.graph.name or "model", interface.conform(feeds), notes
