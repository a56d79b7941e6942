"""Where a model's time goes: per node and route, in both runtimes."""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import onnxruntime as ort
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from opwright.bench.comparison import prepare_feeds
from opwright.bench.display import Page, duration, time_unit
from opwright.bench.files import PathLike
from opwright.bench.stock import ONNXRUNTIME, OURS, PeerUnavailable, Run, open_stock, stock_run
from opwright.bench.style import COLOURS, literal
from opwright.bench.timing import Timing, at_least, measure
from opwright.graph.explanation import Route
from opwright.graph.load import to_proto
from opwright.graph.optimize import lower_for_saving
from opwright.graph.source import ModelLike, Source, read_source
from opwright.lab.explorer import Explorer, Progress, choice
from opwright.lab.plots import figure, set_title
from opwright.machine import cpu_info, library_path
from opwright.runtime.session import Session
from opwright.tables import Table

_GROUPINGS = ("operator", "node")
_ROWS_SHOWN = 10
_ROUTE_STYLES: dict[str, dict[str, Any]] = {
    "native": {"facecolor": COLOURS[OURS]},
    "promoted": {"facecolor": COLOURS[ONNXRUNTIME], "hatch": "///", "edgecolor": "white"},
    "onnxruntime": {"facecolor": COLOURS[ONNXRUNTIME]},
}


@dataclass(frozen=True)
class NodeTime:
    node: str
    op_type: str
    route: str
    kernel: str | None
    calls: int
    """Per run: more than one inside a Loop or Scan."""
    seconds: float = field(repr=False)
    """Per run, without the time of the nodes in its subgraphs."""
    share: float = field(repr=False)
    time: str
    """Those two, to read."""


@dataclass(frozen=True, repr=False)
class ModelProfile(Page):
    nodes: dict[str, Table[NodeTime]]
    """By runtime, slowest first."""
    timings: dict[str, Timing]
    """Of whole runs, without the trace."""
    notes: tuple[str, ...]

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
) -> ModelProfile:
    """Each node's time and route, here and in ONNX Runtime, averaged over ``runs`` traced runs.

    Without feeds, plausible ones are made up, with the sizes in ``dims``.
    """
    at_least("runs", runs, 1)
    source = read_source(model)
    _, ready, notes = prepare_feeds(source, feeds, dims, {}, 0)
    session = Session(source, threads)
    calls: dict[str, Run] = {OURS: partial(session.run, None, ready)}
    calls[OURS]()
    nodes = {OURS: _our_nodes(source, session, ready, runs)}
    if session.plan == "staged":
        notes.append("Kernels written in Python are traced as the nodes that stand in for them.")
    try:
        _, calls[ONNXRUNTIME] = _open_stock(source, session, ready)
        trace = _trace(partial(_open_stock, source, session, ready), runs)
        nodes[ONNXRUNTIME] = _table(trace, (), runs)
    except PeerUnavailable as error:
        notes.append(f"{error}.")
    return ModelProfile(nodes, measure(calls, warmup=1, seconds=0.3).timings, tuple(notes))


def _our_nodes(
    source: Source, session: Session, feeds: Mapping[str, Any], runs: int
) -> Table[NodeTime]:
    model, routes = source, list(session.explain())
    if session.plan == "hosted":

        def open_traced(prefix: str) -> tuple[Any, Run]:
            traced = Session(model, session.threads, configure=partial(_trace_to, prefix))
            return traced, partial(traced.run, None, feeds)

        return _table(_trace(open_traced, runs), routes, runs)

    # Only ONNX Runtime keeps a trace, so it hosts the same kernels for the other plans too.
    lowered = lower_for_saving(model)

    def open_hosted(prefix: str) -> tuple[Any, Run]:
        options = ort.SessionOptions()
        options.intra_op_num_threads = session.threads
        options.register_custom_ops_library(library_path())
        _trace_to(prefix, options)
        data = to_proto(lowered.model).SerializeToString()
        traced = ort.InferenceSession(data, options, ["CPUExecutionProvider"])
        return traced, stock_run(traced, feeds)

    events = _trace(open_hosted, runs)
    if session.plan == "direct":  # which has no need of the casts that hosting adds
        own = {row.node for row in routes}
        return _table([event for event in events if event["name"] in own], routes, runs)
    return _table(events, lowered.routes, runs)


def _trace_to(prefix: str, options: ort.SessionOptions) -> None:
    options.enable_profiling, options.profile_file_prefix = True, prefix


def _open_stock(
    source: Source, beside: Session, feeds: Mapping[str, Any], prefix: str | None = None
) -> tuple[Any, Run]:
    session = open_stock(source, beside.threads, beside.plan, prefix)
    return session, stock_run(session, feeds)


def _trace(open_session: Callable[[str], tuple[Any, Run]], runs: int) -> list[dict[str, Any]]:
    """The nodes' events in the last runs, each without the time of those inside it."""
    with tempfile.TemporaryDirectory() as folder:
        session, run = open_session(str(Path(folder, "trace")))
        for _ in range(runs + 1):
            run()
        # ONNX Runtime does not escape the nodes' names.
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
    starts = [event["ts"] for event in events if event["name"] == "model_run"]
    if len(starts) <= runs:
        raise ValueError("the model fills ONNX Runtime's trace; ask for fewer runs")
    nodes = [e for e in events if e["name"].endswith("_kernel_time") and e["ts"] >= starts[-runs]]
    enclosing: list[dict[str, Any]] = []
    for event in sorted(nodes, key=lambda event: (event["ts"], -event["dur"])):
        event["name"], event["own"] = event["name"].removesuffix("_kernel_time"), event["dur"]
        while enclosing and enclosing[-1]["ts"] + enclosing[-1]["dur"] <= event["ts"]:
            enclosing.pop()
        if enclosing:
            enclosing[-1]["own"] -= event["dur"]
        enclosing.append(event)
    return nodes


def _table(events: list[dict[str, Any]], routes: Iterable[Route], runs: int) -> Table[NodeTime]:
    microseconds: Counter[tuple[str, str]] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    for event in events:
        key = event["name"], event["args"]["op_name"]
        microseconds[key] += max(0, event["own"])
        calls[key] += 1
    total = microseconds.total() or 1
    routed = {row.node: (row.route, row.kernel) for row in routes}
    rows = []
    for (node, op_type), taken in microseconds.most_common():
        route, kernel = routed.get(node, (ONNXRUNTIME, None))
        count, seconds = round(calls[node, op_type] / runs), taken * 1e-6 / runs
        time = f"{duration(seconds)} ({taken / total:.0%})"
        rows.append(NodeTime(node, op_type, route, kernel, count, seconds, taken / total, time))
    return Table(NodeTime, rows)


def profile_explorer(
    path: PathLike | None = None, *, dims: Mapping[str, int] | None = None
) -> Explorer:
    """`profile` for the model file whose path you type, on made-up inputs."""
    latest: dict[tuple[Any, ...], ModelProfile] = {}

    def view(model: str, sizes: str, threads: int, by: str) -> Iterator[Any]:
        if not model.strip():
            yield "Type the path of an ONNX file."
            return
        file = Path(model.strip()).expanduser()
        key = file, file.stat().st_mtime_ns, sizes, threads
        if key not in latest:
            yield Progress(0.1, f"Tracing {file.name} in both runtimes…")
            latest.clear()
            latest[key] = profile(file, dims=_parse_sizes(sizes), threads=threads)
        yield from (latest[key].plot(by), *latest[key].notes, latest[key].nodes[OURS][:_ROWS_SHOWN])

    given = " ".join(f"{name}={size}" for name, size in (dims or {}).items())
    controls = {
        "model": widgets.Text(os.fspath(path or ""), layout={"width": "95%"}),
        "sizes": widgets.Text(given, placeholder="batch=8 tokens=128"),
        "threads": choice(range(1, cpu_info().threads + 1)),
        "by": choice(_GROUPINGS),
    }
    return Explorer("Time per node", view, controls)


def _parse_sizes(text: str) -> dict[str, int]:
    pairs = [word.rpartition("=") for word in text.replace(",", " ").split()]
    if not all(name and size.isdecimal() for name, _, size in pairs):
        raise ValueError(f"sizes are written like 'batch=8 tokens=128', not {text!r}")
    return {name: int(size) for name, _, size in pairs}
