"""Pictures of error: along a model's depth, and against speed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opwright.measure.stock import ONNXRUNTIME, OURS
from opwright.output.style import COLOURS, NEUTRAL, WARNING, literal, new_figure, tidy_axes

_MARKERS = {"exact": "o", "fp16": "s", "bf16": "D", "int8": "^"}


def _drawable(errors: Sequence[float]) -> tuple[Any, float, float]:
    """For a logarithmic axis: zeros go to its bottom, and infinities to its top."""
    usual = [error for error in errors if 0 < error < np.inf] or [1e-8]
    low, high = min(usual) / 4, max(usual) * 4
    return np.clip(np.nan_to_num(errors, nan=high, posinf=high), low, high), low, high


def plot_trace(trace: Any, chosen: Any) -> Figure:
    figure = new_figure(9, 3.6 if chosen is None else 6.4)
    layout: Any = [["depth", "depth"]] + ([] if chosen is None else [["values", "errors"]])
    panels = figure.subplot_mosaic(layout)
    axes, rows = panels["depth"], list(trace)
    drawn, low, high = _drawable([e for row in rows for e in (row.error, row.own_error)])
    total, own = drawn[0::2], drawn[1::2]
    # Rows that are exact would only pull the line down to the axis.
    inexact = [i for i, row in enumerate(rows) if row.error != 0]
    axes.plot(inexact, total[inexact], ".-", color=NEUTRAL, lw=1, ms=3, label="error so far")
    axes.plot(own, "o", color=COLOURS[OURS], ms=3.5, label="error that the node adds")
    marks = (
        ([trace.worst] if rows else [], "o", "worst node"),
        (list(filter(None, [trace.first_non_finite])), "X", "first NaN or infinity"),
        (list(trace.where(overflows_float16=True)), "^", "would overflow float16"),
    )
    for marked, marker, label in marks:
        if places := [rows.index(row) for row in marked]:
            axes.plot(places, own[places], marker, ms=9, mfc="none", mec=WARNING, label=label)
    if chosen is not None:
        axes.axvline(rows.index(chosen), color=NEUTRAL, linestyle=":", lw=1)
        _draw_values(panels["values"], panels["errors"], chosen)
    axes.set(yscale="log", ylim=(low / 1.6, high * 1.6), ylabel="relative error (0 at the bottom)")
    axes.set_xlabel("the model's values, in the order of their computation")
    axes.locator_params("x", integer=True)
    worst = (
        f", the worst is {trace.worst.op_type} node {literal(trace.worst.node, 55)}" if rows else ""
    )
    axes.set_title(literal(trace.title) + worst, loc="left", size=10)
    figure.legend(loc="outside upper center", ncols=5, fontsize=9, frameon=False)
    for panel in panels.values():
        tidy_axes(panel, "y")
    return figure


def _draw_values(spread: Axes, errors: Axes, row: Any) -> None:
    exact, found = row.samples
    # Much larger sizes are masks, and overflow the axes' own arithmetic.
    usual = (np.abs(exact) < 1e30) & (np.abs(found) < 1e30)
    exact, found = exact[usual], found[usual]
    width = max(np.ptp(found), 1e-6 * np.abs(found).max(), 1e-30) if found.size else 1
    start = found.min() if found.size else 0
    spread.hist(found, 40, range=(start, start + width), color=COLOURS[OURS])
    spread.set(xlabel="value", ylabel=f"of {len(found)} sampled")
    spread.set_title(literal(row.value, 52), loc="left", size=10)
    errors.scatter(exact, found - exact, s=6, color=COLOURS[OURS])
    errors.set(xlabel="the reference's value", ylabel="difference from it")


def plot_tradeoffs(rows: Sequence[Any], meaning: str, budget: float | None) -> Figure:
    figure = new_figure(9, max(3.8, 0.8 + 0.3 * len(rows)))
    axes = figure.subplots()
    errors, low, high = _drawable([*(row.error for row in rows), *([budget] if budget else [])])
    relative = all(row.speedup for row in rows)
    speeds = [row.speedup if relative else 1 / row.latency for row in rows]
    for row, error, speed in zip(rows, errors, speeds, strict=False):
        options = row.options or {}
        colour = COLOURS[ONNXRUNTIME if row.options is None else OURS]
        colour = COLOURS["openvino"] if "steps exact" in row.name else colour
        marker = _MARKERS.get(options.get("precision", ""), "*")
        fill = colour if options.get("padding") == "skip" or row.options is None else "none"
        memory = "" if row.memory is None else f", {row.memory / 1e6:.0f} MB"
        size = 12 if marker == "*" else 8
        axes.plot(
            error,
            speed,
            marker,
            ms=size,
            mec=colour,
            mfc=fill,
            mew=1.5,
            label=literal(row.name + memory),
        )
    if budget:
        axes.axvline(budget, color=WARNING, linestyle="--", lw=1, label="your budget")
    axes.set(xscale="log", xlim=(low / 3, high * 3), ylim=(0, 1.12 * max(speeds)))
    zeros = " (0 at the left)" * any(row.error == 0 for row in rows)
    axes.set_xlabel(literal(meaning + zeros))
    axes.set_ylabel("speed, where ONNX Runtime's is 1" if relative else "runs per second")
    axes.set_title("Higher is faster, and further left is more accurate", loc="left", size=10)
    figure.legend(loc="outside right center", fontsize=9, frameon=False)
    tidy_axes(axes, "both")
    return figure
