"""Each node's time, from ONNX Runtime's trace."""

import json
import math
import tempfile
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median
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
from opwright.registry.compiled import COMPILED, CompiledBackend
from opwright.registry.node_types import family_of
from opwright.runtime.drop_in import InferenceSession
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
    """The median over the runs, without the time of the nodes in its subgraphs."""
    share: float = field(repr=False)
    time: str
    """Those two, to read."""
    multiply_adds: int = field(default=0, repr=False)
    """Per run, for a matrix product."""
    dtype: str = field(default="float32", repr=False)
    share_of_peak: float | None = field(default=None, repr=False)
    peak: str = ""
    """That, to read."""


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
    if session.plan == "direct" and _runs_compiled_kernels(routes):

        def open_drop_in(prefix: str) -> tuple[Any, Run]:
            options = ort.SessionOptions()
            options.intra_op_num_threads = session.threads
            _trace_to(prefix, options)
            traced = InferenceSession(source.for_onnxruntime, options, **chosen)
            return traced, stock_run(traced, feeds)

        return _table(_trace(open_drop_in, runs), routes, runs)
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


def _runs_compiled_kernels(routes: Sequence[Route]) -> bool:
    """Which no saved model can hold."""
    return any(CompiledBackend.merit in row.reason for row in routes)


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
        event["run"] = bisect_right(starts[-runs:], event["ts"]) - 1
        while enclosing and enclosing[-1]["ts"] + enclosing[-1]["dur"] <= event["ts"]:
            enclosing.pop()
        if enclosing:
            enclosing[-1]["own"] -= event["dur"]
        enclosing.append(event)
    return nodes


def _multiply_adds(arguments: Mapping[str, Any]) -> int:
    """From the shapes of a product's first input and its result, since weights may be packed."""
    name = arguments["op_name"]
    if "Gemm" not in name and "MatMul" not in name:
        return 0
    ends = (arguments.get(f"{end}_type_shape") for end in ("input", "output"))
    shapes: list[list[int]] = [next(iter(end[0].values())) if end else [] for end in ends]
    a, y = shapes
    if not a or not math.prod(y):
        return 0
    # Where A is transposed, or has all its rows, this is the length of a sum.
    depth = math.prod(a) * y[-1] // math.prod(y) if len(a) == len(y) == 2 else a[-1]
    return int(math.prod(y) * depth)


def _table(events: list[dict[str, Any]], routes: Sequence[Route], runs: int) -> Table[NodeTime]:
    by_run: defaultdict[tuple[str, str], list[int]] = defaultdict(lambda: [0] * runs)
    calls: Counter[tuple[str, str]] = Counter()
    work: Counter[tuple[str, str]] = Counter()
    doubles = set()
    for event in events:
        key = event["name"], event["args"]["op_name"]
        by_run[key][event["run"]] += max(0, event["own"])
        calls[key] += 1
        if any("double" in typed for typed in event["args"].get("output_type_shape", ())):
            doubles.add(key)
        work[key] += _multiply_adds(event["args"])
    microseconds = {key: median(times) for key, times in by_run.items()}
    total = sum(microseconds.values()) or 1
    hosted = {row.node: row.route for row in routes if not row.kernel}
    kernels = {(row.node, row.kernel.partition(".")[0]): row.kernel for row in routes if row.kernel}
    compiled = {row.node: row for row in routes if _runs_compiled_kernels([row])}
    rows = []
    for key, taken in sorted(microseconds.items(), key=lambda item: -item[1]):
        node, op_type = key
        family = family_of(op_type) if routes else None
        # Where several of our nodes stand for one of the user's, their names begin with its name.
        owners = [*accumulate(node.split("/"), "{}/{}".format)][::-1]
        kernel = next(filter(None, (kernels.get((name, family or "")) for name in owners)), None)
        if op_type == COMPILED and (own := next(filter(None, map(compiled.get, owners)), None)):
            op_type, kernel = own.op_type, own.kernel
        route = "native" if kernel or family == "" else hosted.get(node, ONNXRUNTIME)
        count, seconds, share = round(calls[key] / runs), taken * 1e-6, taken / total
        time = f"{duration(seconds)} ({share:.0%})"
        rows.append(
            NodeTime(
                node,
                op_type,
                route,
                kernel,
                count,
                seconds,
                share,
                time,
                work[key] // runs,
                "float64" if key in doubles else "float32",
            )
        )
    return Table(NodeTime, rows)
