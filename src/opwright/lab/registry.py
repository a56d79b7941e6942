"""Explorers of what the registry holds, and of what it decides for a model."""

import textwrap
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import ipywidgets as widgets

from opwright.graph.source import ModelLike, read_source
from opwright.lab.explorer import Controls, Explorer, Progress, choice, offer
from opwright.lab.plots import plot_latency
from opwright.machine import cpu_info
from opwright.measure.comparison import count_routes, prepare_feeds
from opwright.measure.stock import ONNXRUNTIME, OURS, PeerUnavailable, Run, open_stock, stock_run
from opwright.measure.timing import measure
from opwright.output.tables import Table
from opwright.registry import store
from opwright.registry.backends import OnnxRuntimeBackend
from opwright.registry.inventory import operators
from opwright.registry.lookup import schema
from opwright.runtime.session import Session

_MOST_ROUTES_LISTED = 12
_INVENTORY = (
    *("kernels", "dtypes", "tuning", "fusions"),
    *("shapes", "memory", "gradient", "decomposition", "cases"),
)


@dataclass(frozen=True)
class _Fact:
    support: str
    has: object


def schema_explorer(op_type: str = "CDist", domain: str = "com.microsoft") -> Explorer:
    """Browse the registered operators: each one's schema, and what it supports."""
    rows = operators()
    if not rows.where(domain=domain, op_type=op_type):
        raise ValueError(f"{op_type!r} of domain {domain!r} is not in opwright.operators()")

    def adjust(controls: Controls) -> None:
        in_domain = operators().where(domain=controls["domain"].value)
        offer(controls["operator"], sorted(row.op_type for row in in_domain))

    def view(domain: str, operator: str) -> tuple[Any, ...]:
        [row] = operators().where(domain=domain, op_type=operator)
        facts = (_Fact(name, getattr(row, name)) for name in _INVENTORY)
        return schema(operator, domain), Table(_Fact, facts)

    domains = sorted({row.domain for row in rows})
    controls = {
        "domain": choice([(name or "standard", name) for name in domains], domain),
        "operator": choice([op_type]),
    }
    return Explorer("The registry", view, controls, adjust)


def route_explorer(
    model: ModelLike,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    threads: int | None = 1,
) -> Explorer:
    """Switch backends off, and see each node's route, its reason and the model's latency change."""
    source = read_source(model)
    _, ready, notes = prepare_feeds(source, feeds, dims, {}, 0)
    session = partial(Session, source, threads)
    default = session()
    fixed: dict[str, Run] = {f"{OURS} by default": partial(default.run, None, ready)}
    try:
        fixed[ONNXRUNTIME] = stock_run(open_stock(source, default.threads, default.plan), ready)
    except PeerUnavailable as error:
        notes.append(f"{error}.")
    backends = [
        backend
        for operator in store.all_operators()
        for backend in operator.backends
        if not isinstance(backend, OnnxRuntimeBackend)
    ]
    switches = {
        f"use_{backend.name}": backend.name for backend in backends if not backend.on_request
    }

    def view(isa: str, first: str, **used: bool) -> Iterator[Any]:
        yield Progress(0, "Loading the model…")
        disable = [name for switch, name in switches.items() if not used[switch]]
        chosen = session(isa, disable=disable, backend=first or None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the table's notes repeat them
            routes = chosen.explain()
        yield Progress(0.3, "Timing…")
        runs: dict[str, Run] = {f"{OURS} as chosen": partial(chosen.run, None, ready), **fixed}
        if len(routes) == 1:
            title = f"Route: {routes[0].route} ({routes[0].reason})"
        else:
            title = f"{len(routes.where(route='native'))} of {len(routes)} nodes are native"
        timings = measure(runs, warmup=1, seconds=0.3).timings
        yield plot_latency(timings, textwrap.fill(title, 72))
        yield routes if len(routes) <= _MOST_ROUTES_LISTED else count_routes(routes)
        yield from notes

    on_request = sorted({backend.name for backend in backends if backend.on_request})
    controls = {
        **{
            switch: widgets.Checkbox(True, description=f"{name} backend", indent=False)
            for switch, name in switches.items()
        },
        "isa": widgets.Dropdown(options=cpu_info().isas[::-1], description="ISA"),
        "first": widgets.Dropdown(
            options=[("the best", ""), *((name, name) for name in on_request)],
            description="try first",
        ),
    }
    return Explorer("Routes", view, controls)
