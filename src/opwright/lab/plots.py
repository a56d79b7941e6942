"""Pictures of timings, memory and predictions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from opwright.dtypes import Array
from opwright.graph.memory import PeakMemory
from opwright.measure.plots import draw_latency
from opwright.measure.timing import Timing, at_least
from opwright.output.display import time_unit
from opwright.output.style import colour_of, literal, new_figure, tidy_axes

# From Paul Tol's palettes for colour-blind readers, and none like a runtime's.
_CLASS_COLOURS = ("#762A83", "#A6DBA0", "#117733", "#CC6677", "#DDDDDD", "#000000")
_MARKERS = "os^Dv*"
_MAP_PIXELS = 160
_MOST_NODE_LABELS = 25


def figure(columns: int = 1, height: float = 3.4, **options: Any) -> tuple[Figure, Any]:
    """A figure in opwright's style and its axes. Keywords are those of ``Figure.subplots``."""
    at_least("columns", columns, 1)
    canvas = new_figure(7.5 if columns == 1 else 9.0, height)
    axes = canvas.subplots(1, columns, **options)
    for panel in canvas.axes:
        tidy_axes(panel, "both")
    return canvas, axes


def set_title(axes: Axes, *lines: str) -> None:
    axes.set_title("\n".join(literal(line, 95) for line in lines), loc="left", size=10)


def plot_latency(timings: Mapping[str, Timing], title: str = "") -> Figure:
    """A bar for each of ``bench.measure(...).timings``. A name's first word picks its colour."""
    _require_some(timings, "timings")
    canvas = new_figure(7.5, 1.1 + 0.45 * len(timings) + 0.2 * title.count("\n"))
    axes = canvas.subplots()
    draw_latency(axes, timings)
    set_title(axes, *title.splitlines())
    return canvas


def plot_tradeoff(
    results: Mapping[str, tuple[Timing, float]],
    error: str = "error",
    title: str = "",
    remarks: Mapping[str, str] | None = None,
) -> Figure:
    """Latency beside error, a row for each candidate.

    ``error`` labels the errors' axis, and ``remarks`` are written at the ends of their rows.
    """
    _require_some(results, "results")
    canvas, (speed, accuracy) = figure(2, 1.5 + 0.42 * len(results), sharey=True)
    accuracy.grid(False, axis="y")
    speed.grid(False, axis="y")
    draw_latency(speed, {name: timing for name, (timing, _) in results.items()})
    unit, _ = time_unit(max(timing.p90 for timing, _ in results.values()))
    speed.set_xlabel(f"time per run ({unit}): median and p90")
    errors = [size for _, size in results.values()]
    drawable = [size for size in errors if 0 < size < np.inf] or [1.0]
    low, high = min(drawable) / 10, max(drawable) * 3 * (10 * max(drawable) / min(drawable)) ** 0.25
    accuracy.set(xscale="log", xlim=(low, high), xlabel=literal(error, 60))
    for position, (name, size) in enumerate(zip(results, errors, strict=True)):
        end = size if size in drawable else low
        accuracy.barh(position, end - low, 0.6, left=low, color=colour_of(name))
        accuracy.annotate(
            f"{size:.1e}" if size else "0",
            (end, position),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
        )
    if remarks:
        margin = accuracy.secondary_yaxis("right")
        margin.set_ticks(range(len(results)), [literal(remarks.get(name), 30) for name in results])
        margin.tick_params(length=0)
        margin.spines[:].set_visible(False)
    canvas.suptitle(literal(title, 110), size=10)
    return canvas


def plot_memory(estimates: Mapping[str, PeakMemory]) -> Figure:
    """What is alive while each node runs, with a panel for each ``peak_memory(...)``."""
    _require_some(estimates, "estimates")
    widths = [min(len(rows), _MOST_NODE_LABELS) + 2 for rows in estimates.values()]
    canvas, panels = figure(len(estimates), sharey=True, squeeze=False, width_ratios=widths)
    in_bytes = EngFormatter("B", places=1)
    for axes, (name, rows) in zip(panels[0], estimates.items(), strict=True):
        own = np.array([row.output_bytes + row.scratch_bytes for row in rows])
        live, positions = np.array([row.live_bytes for row in rows]), range(len(rows))
        axes.bar(positions, live - own, color="#BBBBBB", label="held from before")
        axes.bar(positions, own, bottom=live - own, color="#444444", label="made by the node")
        if len(rows) <= _MOST_NODE_LABELS:
            names = [literal(row.op_type, 18) for row in rows]
            axes.set_xticks(positions, names, rotation=40, ha="right", size=9)
        axes.set_xlabel("node, in order")
        axes.grid(False, axis="x")
        set_title(axes, name, f"peak {in_bytes(rows.peak_bytes)}")
    panels[0, 0].yaxis.set_major_formatter(EngFormatter("B"))
    panels[0, 0].set_ylabel("memory in use")
    canvas.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right upper", fontsize=9)
    return canvas


def plot_decisions(
    classifiers: Mapping[str, Callable[[Array], npt.ArrayLike]],
    points: npt.ArrayLike,
    labels: npt.ArrayLike,
    axis_labels: tuple[str, str] = ("first feature", "second feature"),
) -> Figure:
    """What each classifier says across the plane, and its accuracy on these labelled points."""
    _require_some(classifiers, "classifiers")
    points, labels = np.asarray(points), np.asarray(labels)
    if points.ndim != 2 or points.shape[1] != 2 or labels.shape != points.shape[:1]:
        raise ValueError(
            f"points must have shape [n, 2] and labels [n], not {list(points.shape)} "
            f"and {list(labels.shape)}"
        )
    low, high = points.min(axis=0), points.max(axis=0)
    across, up = np.linspace(low, high, _MAP_PIXELS).T
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    grid = grid.astype(points.dtype) if points.dtype.kind == "f" else grid
    maps = {name: np.asarray(predict(grid)) for name, predict in classifiers.items()}
    classes = np.unique(np.concatenate([labels, *(said.ravel() for said in maps.values())]))
    if len(classes) > len(_CLASS_COLOURS):
        raise ValueError(f"a map shows at most {len(_CLASS_COLOURS)} classes, not {len(classes)}")

    canvas, panels = figure(len(maps), 4.2, sharex=True, sharey=True, squeeze=False)
    for axes, (name, predict) in zip(panels[0], classifiers.items(), strict=True):
        axes.imshow(
            np.searchsorted(classes, maps[name]).reshape(_MAP_PIXELS, _MAP_PIXELS),
            ListedColormap(_CLASS_COLOURS),
            vmin=-0.5,
            vmax=len(_CLASS_COLOURS) - 0.5,
            alpha=0.55,
            aspect="auto",
            origin="lower",
            interpolation="nearest",
            extent=(low[0], high[0], low[1], high[1]),
        )
        for label, colour, marker in zip(classes, _CLASS_COLOURS, _MARKERS, strict=False):
            style = {"c": colour, "marker": marker, "edgecolors": "black", "linewidths": 0.3}
            axes.scatter(*points[labels == label].T, s=12, label=literal(label, 20), **style)
        right = np.mean(np.ravel(predict(points)) == labels)
        set_title(axes, f"{name}: {right:.0%} of the points are right")
        frame = colour_of(name)
        axes.spines[:].set(visible=True, color=frame, linewidth=3)
        axes.set_xlabel(literal(axis_labels[0]))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.ticklabel_format(useOffset=False)
        axes.grid(False)
    panels[0, 0].set_ylabel(literal(axis_labels[1]))
    handles, names = panels[0, 0].get_legend_handles_labels()
    canvas.legend(
        handles, names, loc="outside lower center", ncols=len(names), markerscale=2, frameon=False
    )
    return canvas


def _require_some(named: Mapping[str, Any], what: str) -> None:
    if not isinstance(named, Mapping):
        raise TypeError(f"{what} must be a dict by name, not {type(named).__name__}")
    if not named:
        raise ValueError(f"there are no {what} to plot")
