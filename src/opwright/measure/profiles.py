"""Each node's time, from ONNX Runtime's trace."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import onnxruntime as ort

from opwright.graph.explanation import Route
from opwright.graph.host import StockSession
from opwright.graph.load import to_proto
from opwright.graph.optimize import lower_for_saving
from opwright.graph.source import Source
from opwright.machine import library_path
from opwright.measure.stock import ONNXRUNTIME, Run, open_stock, stock_run
from opwright.output.display import duration
from opwright.output.tables import Table
from opwright.registry.node_types import family_of
from opwright.runtime.session import Session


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


def our_node_times(
    source: Source, session: Session, feeds: Mapping[str, Any], runs: int, **chosen: Any
) -> Table[NodeTime]:
    """``chosen`` are the options, but for the threads, that the Session was made with."""
    routes = list(session.explain())
    if session.plan == "hosted":

        def open_traced(prefix: str) -> tuple[Any, Run]:
            traced = Session(
                source, session.threads, configure=partial(_trace_to, prefix), **chosen
            )
            return traced, partial(traced.run, None, feeds)

        return _table(_trace(open_traced, runs), routes, runs)

    # Only ONNX Runtime keeps a trace, so it hosts the same kernels for the other plans too.
    lowered = lower_for_saving(source, **chosen)

    def open_hosted(prefix: str) -> tuple[Any, Run]:
        options = ort.SessionOptions()
        options.intra_op_num_threads = session.threads
        options.register_custom_ops_library(library_path())
        _trace_to(prefix, options)
        data = to_proto(lowered.model).SerializeToString()
        traced = StockSession(data, options, ["CPUExecutionProvider"])
        return traced, stock_run(traced, feeds)

    events = _trace(open_hosted, runs)
    if session.plan == "direct":  # which has no need of the casts that hosting adds
        return _table(
            [event for event in events if family_of(event["args"]["op_name"])], routes, runs
        )
    return _table(events, lowered.routes, runs)


def _trace_to(prefix: str, options: ort.SessionOptions) -> None:
    options.enable_profiling, options.profile_file_prefix = True, prefix


def stock_node_times(
    source: Source, beside: Session, feeds: Mapping[str, Any], runs: int
) -> Table[NodeTime]:
    def open_traced(prefix: str) -> tuple[Any, Run]:
        session = open_stock(source, beside.threads, beside.plan, prefix)
        return session, stock_run(session, feeds)

    return _table(_trace(open_traced, runs), (), runs)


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


def _table(events: list[dict[str, Any]], routes: Sequence[Route], runs: int) -> Table[NodeTime]:
    microseconds: Counter[tuple[str, str]] = Counter()
    calls: Counter[tuple[str, str]] = Counter()
    for event in events:
        key = event["name"], event["args"]["op_name"]
        microseconds[key] += max(0, event["own"])
        calls[key] += 1
    total = microseconds.total() or 1
    hosted = {row.node: row.route for row in routes if not row.kernel}
    kernels = {(row.node, row.kernel.partition(".")[0]): row.kernel for row in routes if row.kernel}
    rows = []
    for (node, op_type), taken in microseconds.most_common():
        family = family_of(op_type) if routes else None
        # Where several of our nodes stand for one of the user's, their names begin with its name.
        owners = accumulate(node.split("/"), "{}/{}".format)
        kernel = next(
            filter(None, (kernels.get((name, family or "")) for name in [*owners][::-1])), None
        )
        route = "native" if kernel or family == "" else hosted.get(node, ONNXRUNTIME)
        count, seconds = round(calls[node, op_type] / runs), taken * 1e-6 / runs
        time = f"{duration(seconds)} ({taken / total:.0%})"
        rows.append(NodeTime(node, op_type, route, kernel, count, seconds, taken / total, time))
    return Table(NodeTime, rows)
