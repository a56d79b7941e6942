"""Where a model's time goes: per node and route, in both runtimes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from opwright.graph.source import ModelLike, read_source
from opwright.lab.advice import advice, busy_warning, measured_peaks, with_peaks
from opwright.lab.explorer import Explorer, choice
from opwright.lab.model_controls import ModelControls
from opwright.lab.plots import figure, set_title
from opwright.machine import cpu_info
from opwright.measure.comparison import prepare_feeds
from opwright.measure.profiles import NodeTime, our_node_times, stock_node_times
from opwright.measure.stock import ONNXRUNTIME, OURS, PeerUnavailable, Run, open_stock, stock_run
from opwright.measure.timing import Timing, at_least, measure
from opwright.output.display import Page, duration, time_unit
from opwright.output.style import COLOURS, literal
from opwright.output.tables import Table
from opwright.registry.selection import make_options
from opwright.runtime.session import Session

_GROUPINGS = ("operator", "node")
_ROWS_SHOWN = 10
_ROUTE_STYLES: dict[str, dict[str, Any]] = {
    "native": {"facecolor": COLOURS[OURS]},
    "promoted": {"facecolor": COLOURS[ONNXRUNTIME], "hatch": "///", "edgecolor": "white"},
    "onnxruntime": {"facecolor": COLOURS[ONNXRUNTIME]},
}


@dataclass(frozen=True, repr=False)
class ModelProfile(Page):
    nodes: dict[str, Table[NodeTime]]
    """By runtime, slowest first."""
    timings: dict[str, Timing]
    """Of whole runs, without the trace."""
    notes: tuple[str, ...]
    advice: tuple[str, ...] = ()

    def plot(self, by: str = "operator") -> Figure:
        """The slowest operators, or with ``by="node"`` the slowest nodes, of each runtime."""
        if by not in _GROUPINGS:
            raise ValueError(f"by must be {' or '.join(map(repr, _GROUPINGS))}, not {by!r}")
        canvas, panels = figure(len(self.nodes), 4.2, squeeze=False)
        for axes, (runtime, rows) in zip(panels[0], self.nodes.items(), strict=True):
            _draw_times(axes, rows, by)
            set_title(axes, f"{runtime}: {duration(self.timings[runtime].median)} a run")
        routes = {row.route for rows in self.nodes.values() for row in rows}
        key = [Patch(label=f"route: {r}", **s) for r, s in _ROUTE_STYLES.items() if r in routes]
        canvas.legend(handles=key, loc="outside upper center", ncols=3, fontsize=9, frameon=False)
        return canvas

    def _parts(self) -> Iterator[str | Table[Any]]:
        yield from self.notes
        for runtime, rows in self.nodes.items():
            yield f"{runtime} takes {duration(self.timings[runtime].median)}. Its slowest nodes:"
            yield rows[:_ROWS_SHOWN]
        yield from (f"Advice: {each}" for each in self.advice)


def _draw_times(axes: Axes, rows: Table[NodeTime], by: str) -> None:
    seconds: Counter[tuple[str, str]] = Counter()
    counts: Counter[tuple[str, str]] = Counter()
    for row in rows:
        group = row.op_type if by == "operator" else row.node, row.route
        seconds[group] += row.seconds  # type: ignore[assignment]
        counts[group] += 1
    slowest, total = seconds.most_common(_ROWS_SHOWN), seconds.total() or 1
    unit, length = time_unit(max(seconds.values(), default=0))
    names = []
    for position, ((name, route), taken) in enumerate(slowest):
        bar = axes.barh(position, taken / length, 0.7, **_ROUTE_STYLES[route])
        axes.bar_label(bar, [f"{taken / total:.0%}"], padding=3, size=9)
        count = counts[name, route]
        names.append(literal(name, 28) + (f" ×{count}" if count > 1 else ""))
    axes.set_yticks(range(len(names)), names, size=9)
    axes.set_ylim(_ROWS_SHOWN - 0.5, -0.6)
    axes.margins(x=0.18)
    axes.set_xlabel(f"time per traced run ({unit})")
    axes.grid(False, axis="y")


def profile(
    model: ModelLike,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    threads: int | None = 1,
    runs: int = 3,
    **options: Any,
) -> ModelProfile:
    """Each node's time and route, here and in ONNX Runtime, as the median of ``runs`` traced runs.

    Without feeds, plausible ones are made up, with the sizes in ``dims``. The other options
    are those of `Session`, such as ``precision`` and ``padding``.
    """
    at_least("runs", runs, 1)
    source = read_source(model)
    _, ready, notes = prepare_feeds(source, feeds, dims, {}, 0)
    session = Session(source, threads, **options)
    calls: dict[str, Run] = {OURS: partial(session.run, None, ready)}
    calls[OURS]()
    nodes = {OURS: our_node_times(source, session, ready, runs, **options)}
    if session.plan == "staged":
        notes.append("Kernels written in Python are traced as the nodes that stand in for them.")
    try:
        calls[ONNXRUNTIME] = stock_run(open_stock(source, session.threads, session.plan), ready)
        nodes[ONNXRUNTIME] = stock_node_times(source, session, ready, runs)
    except PeerUnavailable as error:
        notes.append(f"{error}.")
    timings, peaks = measure(calls, warmup=1, seconds=0.3).timings, measured_peaks()
    own = make_options(isa=session.isa, disable=options.get("disable", ())).target
    targets = {OURS: own, ONNXRUNTIME: {"isa": cpu_info().isas[-1].removesuffix("_bf16")}}
    nodes = {
        name: with_peaks(rows, targets[name], session.threads, peaks)
        for name, rows in nodes.items()
    }
    said = advice(nodes, timings, session.explain(), ready, options, session.threads, own)
    return ModelProfile(nodes, timings, (*notes, *busy_warning(timings)), tuple(said))


def profile_explorer(
    path: ModelLike | None = None,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
) -> Explorer:
    """`profile` for the model file whose path you type."""
    chosen = ModelControls(path, feeds, dims)

    def view(threads: int, by: str, **texts: str) -> Iterator[Any]:
        yield from chosen.update("Tracing it in both runtimes…", profile, threads=threads)
        if found := chosen.result:
            yield from (found.plot(by), *found.notes, found.nodes[OURS][:_ROWS_SHOWN])
            yield from (f"Advice: {each}" for each in found.advice)

    controls = {"threads": choice(range(1, cpu_info().threads + 1)), "by": choice(_GROUPINGS)}
    return Explorer("Time per node", view, {**chosen.widgets, **controls})
