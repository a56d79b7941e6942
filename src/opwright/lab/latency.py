"""The latency explorer: one operator at any size, or a saved benchmark."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from matplotlib.figure import Figure

from opwright.bench.report import load_report
from opwright.bench.rows import Row
from opwright.bench.runner import run_case
from opwright.domains.ai_opwright.nearest_neighbors.cases import knn_case
from opwright.domains.com_microsoft.bias_gelu import arrays as bias_gelu
from opwright.domains.com_microsoft.bias_gelu.cases import bias_gelu_case
from opwright.domains.com_microsoft.cdist import arrays as cdist
from opwright.domains.com_microsoft.cdist.cases import cdist_case
from opwright.domains.standard.gemm import arrays as gemm
from opwright.domains.standard.gemm.cases import gemm_case
from opwright.lab.explorer import Controls, Explorer, Progress, choice, offer, set_visible
from opwright.machine import cpu_info
from opwright.measure.stock import OURS
from opwright.output.display import time_unit
from opwright.output.files import PathLike
from opwright.output.style import NEUTRAL
from opwright.registry.cases import Case

_SIZES = ("m", "k", "n")
_MOST_ELEMENTS, _MOST_MULTIPLY_ADDS, _NEIGHBOURS = 1 << 25, 1 << 33, 5
_EVERY_CASE = "all"


@dataclass(frozen=True)
class _Operator:
    domain: str
    dtypes: tuple[str, ...]
    sizes: dict[str, int]
    """What each is called, and where it starts."""
    case: Callable[..., Case]
    metrics: tuple[str, ...] = ()


def _nearest(queries: int, points: int, features: int, dtype: str) -> Case:
    return knn_case(queries, points, features, min(_NEIGHBOURS, points), dtype)


_OPERATORS = {
    "CDist": _Operator(
        "com.microsoft",
        cdist.DTYPES,
        {"rows of A": 256, "rows of B": 128, "features": 64},
        cdist_case,
        ("sqeuclidean", "euclidean", "cityblock", "cosine"),
    ),
    "NearestNeighbors": _Operator(
        "ai.opwright", cdist.DTYPES, {"queries": 450, "points": 1347, "features": 64}, _nearest
    ),
    "BiasGelu": _Operator(
        "com.microsoft", bias_gelu.DTYPES, {"rows": 128, "width": 3072}, bias_gelu_case
    ),
    "Gemm": _Operator("", gemm.DTYPES, {"rows": 14, "inputs": 1024, "outputs": 1024}, gemm_case),
}


def latency_explorer(report: PathLike | None = None) -> Explorer:
    """Time an operator beside ONNX Runtime, or look through a benchmark's JSON file."""
    cpu = cpu_info()
    size = {"value": 1, "min": 1, "max": _MOST_ELEMENTS}
    controls = {
        "operator": choice(_OPERATORS),
        "dtype": widgets.Dropdown(options=["float32"], description="type"),
        "metric": choice([]),
        **{name: widgets.BoundedIntText(**size, layout={"width": "160px"}) for name in _SIZES},
        "threads": choice(range(1, cpu.threads + 1)),
        "isa": widgets.Dropdown(options=cpu.isas[::-1], description="ISA"),
        "report": widgets.Text(
            os.fspath(report or ""), description="saved report", placeholder="path of a JSON file"
        ),
        "case": choice([_EVERY_CASE]),
    }
    return Explorer("Latency", _view, controls, _adjust)


def _adjust(controls: Controls) -> None:
    saved = controls["report"].value.strip()
    for name, control in controls.items():
        set_visible(control, name == "report" or (name == "case") == bool(saved))
    if saved:
        rows = load_report(Path(saved).expanduser()).rows
        offer(controls["case"], [_EVERY_CASE, *(row.label for row in rows)])
        return
    operator = _OPERATORS[controls["operator"].value]
    offer(controls["dtype"], operator.dtypes)
    offer(controls["metric"], operator.metrics)
    set_visible(controls["metric"], bool(operator.metrics))
    boxes = [controls[name] for name in _SIZES]
    if [box.description for box in boxes[: len(operator.sizes)]] != list(operator.sizes):
        for box, (meaning, size) in zip(boxes, operator.sizes.items(), strict=False):
            box.description, box.value = meaning, size
    for box in boxes[len(operator.sizes) :]:
        set_visible(box, False)


def _view(report: str, case: str, threads: int, isa: str, **chosen: Any) -> Iterator[Any]:
    if report.strip():
        saved = load_report(Path(report.strip()).expanduser())
        if case == _EVERY_CASE:
            yield from (saved.plot(), saved.summary() or None)
            yield from (f"--enforce fails on {failure}." for failure in saved.failures())
            return
        row = next(row for row in saved.rows if row.label == case)
    else:
        op_type, work = chosen["operator"], _case(**chosen)
        yield Progress(0.2, f"Checking and timing {op_type} {work.name}…")
        row = run_case(op_type, work, _OPERATORS[op_type].domain, threads=threads, isa=isa)
    yield from (_plot(row), row, f"Kernels that ran: {', '.join(row.kernels) or 'none of ours'}.")


def _case(operator: str, dtype: str, metric: str | None, m: int, k: int, n: int) -> Case:
    chosen = _OPERATORS[operator]
    sizes = (m, k, n)[: len(chosen.sizes)]
    n = n if len(sizes) == len(_SIZES) else 1
    if max(m * k, m * n, k * n) > _MOST_ELEMENTS or m * k * n > _MOST_MULTIPLY_ADDS:
        raise ValueError(
            f"{'×'.join(map(str, sizes))} is too large to answer while you wait; "
            "time it with opwright.bench.run_case"
        )
    return chosen.case(*sizes, dtype, *([metric] if metric else []))


def _plot(row: Row) -> Figure:
    figure = row.plot()
    if row.limit:
        [axes] = figure.axes
        _, length = time_unit(max(timing.p90 for timing in row.timings.values()))
        fastest = row.timings[OURS].median * row.limit.share / length
        axes.axvline(fastest, color=NEUTRAL, linestyle="--", label=f"at {row.limit.kind}")
        figure.legend(loc="outside right center", fontsize=8, frameon=False)
    figure.set_size_inches(8.5, figure.get_figheight() + 0.4)
    return figure
