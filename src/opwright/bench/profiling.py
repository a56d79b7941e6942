"""Tells overhead from computation, in runs that are not among the timed ones."""

import cProfile
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opwright.bench.workload import Contest
from opwright.graph.source import Source
from opwright.measure.stock import OURS, open_stock, stock_run
from opwright.runtime.session import Session


@dataclass(frozen=True)
class Span:
    name: str
    calls: int
    seconds: float
    """Per run, without the time of what it calls."""


@dataclass(frozen=True)
class Profile:
    runs: int
    opwright: tuple[Span, ...]
    """Python's calls. ``execute_plan`` is everything below them."""
    onnxruntime: tuple[Span, ...]
    """Its nodes, and what a run takes outside them."""


def profile(contest: Contest, runs: int, threads: int) -> Profile:
    trace = []
    if contest.peer_model and contest.session:
        trace = _trace(*contest.peer_model, runs, threads, contest.session.plan)
    return Profile(runs, _longest_first(_calls(contest, runs)), _longest_first(trace))


def _longest_first(spans: list[Span]) -> tuple[Span, ...]:
    return tuple(sorted(spans, key=lambda span: -span.seconds))


@contextmanager
def _plan_made_visible(session: Session | None) -> Iterator[None]:
    """cProfile does not see calls into the extension, so this one gets a Python frame."""
    if session is None:
        yield
        return
    plan = session._run

    def execute_plan(*arguments: Any) -> list[Any]:
        return plan(*arguments)

    session._run = execute_plan
    try:
        yield
    finally:
        session._run = plan


def _calls(contest: Contest, runs: int) -> list[Span]:
    call = contest.calls[OURS]
    with _plan_made_visible(contest.session), cProfile.Profile() as profiler:
        for _ in range(runs):
            call()
    spans = []
    for entry in profiler.getstats():
        code = entry.code
        name = code if isinstance(code, str) else f"{Path(code.co_filename).name}:{code.co_name}"
        if not name.startswith("cProfile.py") and "_lsprof" not in name:
            short = re.sub(r"^profiling\.py:|(?<=onnxruntime)\.capi\.\w+", "", name)
            spans.append(Span(short, entry.callcount, entry.inlinetime / runs))
    return spans


def _trace(
    source: Source, feeds: Mapping[str, Any], runs: int, threads: int, plan: str
) -> list[Span]:
    with tempfile.TemporaryDirectory() as folder:
        session = open_stock(source, threads, plan, str(Path(folder, "trace")))
        run = stock_run(session, feeds)
        for _ in range(runs):
            run()
        events = json.loads(Path(session.end_profiling()).read_bytes())
    _cold, *whole_runs = (event for event in events if event["name"] == "model_run")
    calls: Counter[str] = Counter()
    microseconds: Counter[str] = Counter()
    free_from = whole_runs[0]["ts"]
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        # A subgraph's nodes run within their owner, which has counted them.
        if event["name"].endswith("_kernel_time") and event["ts"] >= free_from:
            free_from = event["ts"] + event["dur"]
            name = f"{event['name'].removesuffix('_kernel_time')} ({event['args']['op_name']})"
            calls[name] += 1
            microseconds[name] += event["dur"]
    outside = sum(event["dur"] for event in whole_runs) - microseconds.total()
    calls["outside the nodes"], microseconds["outside the nodes"] = runs, outside
    return [Span(name, calls[name], total * 1e-6 / runs) for name, total in microseconds.items()]
