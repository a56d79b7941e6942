"""Pictures of comparisons and benchmark reports."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opwright.bench.display import duration, time_unit, times
from opwright.bench.style import colour_of, literal, new_figure, tidy_axes
from opwright.bench.timing import Timing

if TYPE_CHECKING:
    from opwright.bench.comparison import Comparison


def draw_latency(axes: Axes, timings: Mapping[str, Timing]) -> None:
    """A bar to each candidate's median, a whisker on to its p90, and a dot per sample."""
    longest = max(timing.p90 for timing in timings.values())
    unit, length = time_unit(longest)
    for position, (name, timing) in enumerate(timings.items()):
        median, p90 = timing.median / length, timing.p90 / length
        axes.barh(position, median, 0.6, color=colour_of(name))
        spread = np.linspace(-0.2, 0.2, len(timing.samples))
        samples = np.divide(timing.samples, length)
        axes.scatter(samples, position + spread, s=5, color="black", alpha=0.35, linewidths=0)
        axes.plot([median, p90], [position] * 2, color="black", marker="|", markevery=[1])
        axes.annotate(
            duration(timing.median),
            (p90, position),
            xytext=(6, 0),
            textcoords="offset points",
            va="center",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
        )
    axes.set_yticks(range(len(timings)), [literal(name, 30) for name in timings])
    axes.set_ylim(len(timings) - 0.5, -0.5)
    axes.set_xlim(0, 1.22 * longest / length)
    axes.set_xlabel(f"time per run ({unit}): bar to the median, whisker to p90")
    tidy_axes(axes)


def plot_comparisons(comparisons: Sequence["Comparison"]) -> Figure:
    figure = new_figure(7.5, 2.3 * len(comparisons))
    panels = figure.subplots(len(comparisons), squeeze=False)[:, 0]
    for axes, comparison in zip(panels, comparisons, strict=True):
        draw_latency(axes, comparison.timings)
        verdict = (
            f"{times(comparison.speedup)} ONNX Runtime's speed"
            if comparison.speedup
            else "ONNX Runtime cannot run it"
        )
        setting = literal(comparison.environment.setting, 45)
        axes.set_title(
            f"{literal(comparison.model, 70)}\n{verdict} ({setting})", loc="left", size=10
        )
    return figure
