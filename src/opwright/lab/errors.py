"""Explorers for what a model's speed costs it in accuracy."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import ipywidgets as widgets

from opwright.graph.source import ModelLike
from opwright.lab.explorer import Explorer, choice, offer, set_visible
from opwright.lab.model_controls import ModelControls
from opwright.machine import cpu_info
from opwright.measure.output_errors import MEANINGS
from opwright.measure.stock import ONNXRUNTIME, OURS
from opwright.measure.tracing import trace
from opwright.measure.tradeoffs import tradeoffs
from opwright.registry.selection import PRECISIONS

_SUITED = "what suits the output"


def trace_explorer(
    model: ModelLike | None = None,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    runtime: str = OURS,
    precision: str = "exact",
) -> Explorer:
    """`opwright.trace` for any model. The menu lists its values, the worst first."""
    chosen = ModelControls(model, feeds, dims)
    controls = {
        "runtime": choice((OURS, ONNXRUNTIME), runtime),
        "precision": choice(PRECISIONS, precision),
        "value": widgets.Dropdown(layout={"width": "95%"}),
    }
    quietly, last = partial(trace, progress=False), [None]

    def view(runtime: str, precision: str, **others: Any) -> Iterator[Any]:
        set_visible(controls["precision"], runtime == OURS)
        options = {"precision": precision} if runtime == OURS else {}
        yield from chosen.update("Following the error…", quietly, runtime=runtime, **options)
        if (found := chosen.result) is None:
            return
        if found is not last[0]:
            last[0] = found
            offer(controls["value"], [])
            offer(controls["value"], [row.value for row in found.ranked()])
        yield from (found.plot(controls["value"].value), found.summary())

    return Explorer("Error along the model", view, {**chosen.widgets, **controls})


def tradeoff_explorer(
    model: ModelLike | None = None,
    feeds: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    budget: float | None = None,
) -> Explorer:
    """`opwright.tradeoffs` for any model."""
    chosen = ModelControls(model, feeds, dims)
    quietly = partial(tradeoffs, progress=False)

    def view(threads: int, error: str, budget: str, memory: bool, **texts: str) -> Iterator[Any]:
        try:
            most = float(budget) if budget.strip() else None
        except ValueError:
            raise ValueError(f"a budget is a number such as 1e-3, not {budget!r}") from None
        options = {"error": None if error == _SUITED else error, "budget": most, "memory": memory}
        yield from chosen.update("Trying each precision…", quietly, threads=threads, **options)
        if chosen.result is not None:
            yield from (chosen.result.plot(), chosen.result)

    controls = {
        "threads": choice(range(1, cpu_info().threads + 1)),
        "error": choice([_SUITED, *MEANINGS]),
        "budget": widgets.Text(
            "" if budget is None else f"{budget:g}",
            placeholder="such as 1e-3",
            layout={"width": "200px"},
        ),
        "memory": widgets.Checkbox(False, description="measure memory", indent=False),
    }
    return Explorer("Speed against error", view, {**chosen.widgets, **controls})
