"""Runs workloads: checks what ran and what it answered, and times it."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from opwright import _core
from opwright.bench.limits import limit_of
from opwright.bench.profiling import profile
from opwright.bench.report import Report, Skipped, speed_failures
from opwright.bench.rows import Row
from opwright.bench.settings import Settings
from opwright.bench.suites import workloads
from opwright.bench.suites.operators import case_workload
from opwright.bench.workload import Contest, Workload
from opwright.machine import cpu_info, kernel_usage
from opwright.measure.environment import describe_environment, pinned
from opwright.measure.optional import Unavailable
from opwright.measure.stock import OURS, PeerUnavailable
from opwright.measure.timing import measure
from opwright.output.display import progress_bar, times
from opwright.registry import store
from opwright.registry.backends import DOMAIN
from opwright.registry.cases import Case

_SECONDS_PER_CASE = 0.5
_DISTURBED = "the wait ran out, so some samples were taken on a shared core"
_SET_UPS = 7  # the middle of three still fails between two sessions that run the same kernel
_MOST_SAMPLES = 301  # so that 30 lie beyond the p90, and a few interruptions do not decide it


def run(
    suites: str | Iterable[str] = "all",
    cases: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
    *,
    progress: bool | None = None,
    **settings: Any,
) -> Report:
    """Run suites, or those of their cases that `workloads` selects. Keywords are `Settings`."""
    chosen = Settings(**settings)
    chosen.check()
    selected = workloads(suites, cases, dtypes)
    rows, skipped = [], []
    with pinned(chosen.cpus), progress_bar(selected, "benchmarks", progress) as bar:
        environment = describe_environment(chosen.isa, chosen.threads)
        for workload in bar:
            bar.set_postfix_str(f"{workload.suite} {workload.case} {workload.dtype}", False)
            try:
                rows.append(_confirmed(partial(_run_workload, workload, chosen), chosen))
            except (Unavailable, PeerUnavailable) as reason:
                skipped.append(Skipped(workload.suite, workload.case, workload.dtype, str(reason)))
    return Report(environment, chosen, tuple(rows), tuple(skipped))


def run_case(op_type: str, case: Case, domain: str | None = None, **settings: Any) -> Row:
    """Run one case of a registered operator, listed or not. Keywords are `Settings`."""
    chosen = Settings(**settings)
    chosen.check()
    known = [op for op in store.all_operators() if op.reference and domain in (None, op.domain)]
    known.sort(key=lambda op: op.domain == DOMAIN)  # a plain Gemm is the standard one
    operator = next((op for op in known if op.op_type == op_type), None)
    if operator is None:
        names = ", ".join(sorted({op.op_type for op in known}))
        raise ValueError(f"no operator {op_type!r} has a reference; these have: {names}")
    with pinned(chosen.cpus):
        return _run_workload(case_workload(operator, case), chosen)


def _confirmed(attempt: Callable[[], Row], settings: Settings) -> Row:
    """A case that seems too slow is set up several times more, and the middle one stands.

    Where a set-up's buffers happen to lie can move all of its samples by a tenth.
    """
    first = attempt()
    if settings.repeat is not None or not speed_failures(first):
        return first
    rows = sorted((first, *(attempt() for _ in range(_SET_UPS - 1))), key=_lesser_speedup)
    middle = rows[_SET_UPS // 2]
    speeds = ", ".join(times(_lesser_speedup(row)) for row in rows)
    return replace(
        middle,
        faults=tuple({fault: None for row in rows for fault in row.faults}),
        notes=(*middle.notes, f"the middle of {_SET_UPS} set-ups, with median or p90 at {speeds}"),
    )


def _lesser_speedup(row: Row) -> float:
    return min(row.speedup or 0, row.tail_speedup or 0)


def _run_workload(workload: Workload, settings: Settings) -> Row:
    with workload.prepare(settings) as contest:
        before = kernel_usage()
        answers = {name: call() for name, call in contest.calls.items()}
        ran = sorted(kernel_usage() - before)
        measured = measure(
            contest.calls,
            settings.repeat,
            settings.warmup,
            seconds=_SECONDS_PER_CASE,
            most=_MOST_SAMPLES,
            wait=settings.wait,
        )
        timings = measured.timings
        ours = timings[OURS]
        limit = limit_of(
            ours.median,
            contest.multiply_adds,
            contest.bytes_moved,
            workload.dtype,
            settings.isa or cpu_info().isas[-1],
            min(settings.threads, _core.default_threads()),
            settings.wait,
            _multiplies_weights(contest),
        )
        peer = min(contest.peers, key=lambda name: timings[name].median, default=None)
        accuracy = contest.judge(answers, peer)
        runs = settings.profile_runs
        route = _route(contest)
        rerouted = () if route == "native" else (f"the route is {route!r}, not one of our kernels",)
        return Row(
            suite=workload.suite,
            case=workload.case,
            dtype=workload.dtype,
            shapes=contest.shapes,
            route=route,
            kernels=tuple(ran),
            peer=peer,
            gated=contest.gated,
            speedup=timings[peer].median / ours.median if peer else None,
            tail_speedup=timings[peer].p90 / ours.p90 if peer else None,
            limit=limit,
            accuracy=accuracy,
            faults=(*_kernel_faults(contest, ran), *accuracy.mismatches),
            timings=timings,
            order=measured.order,
            memory=contest.memory,
            profile=profile(contest, runs, settings.threads) if runs else None,
            notes=(*rerouted, *contest.notes, *([_DISTURBED] if measured.disturbed else [])),
        )


def _route(contest: Contest) -> str:
    if contest.session is None:
        return "native"
    routes = {row.route for row in contest.session.explain()}
    return next((route for route in ("native", "promoted") if route in routes), "onnxruntime")


def _multiplies_weights(contest: Contest) -> bool:
    routes = contest.session.explain() if contest.session else ()
    return any((row.kernel or "").startswith("gemm.") for row in routes)


def _kernel_faults(contest: Contest, ran: Collection[str]) -> Iterator[str]:
    what_ran = ", ".join(ran) or "no kernel of ours"
    if contest.kernel and not any(name.startswith(contest.kernel) for name in ran):
        yield f"{contest.kernel} was meant to run, but {what_ran} did"
    if contest.session:
        routed = {row.kernel for row in contest.session.explain() if row.kernel}
        if routed != set(ran):
            yield f"the routes name {', '.join(sorted(routed)) or 'no kernel'}, but {what_ran} ran"
