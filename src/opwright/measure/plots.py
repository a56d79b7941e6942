"""Pictures of latency."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opwright.measure.timing import Timing
from opwright.output.display import duration, time_unit
from opwright.output.style import colour_of, literal, new_figure, tidy_axes


def draw_latency(axes: Axes, timings: Mapping[str, Timing]) -> None:
    """A bar to each candidate's median, a whisker on to its p90, and a dot per sample."""
    longest = max(timing.p90 for timing in timings.values())
    unit, length = time_unit(longest)
    for position, (name, timing) in enumerate(timings.items()):
        median, p90 = timing.median / length, timing.p90 / length
        axes.barh(position, median, 0.44, color=colour_of(name))
        spread = np.linspace(-0.16, 0.16, len(timing.samples))
        samples = np.divide(timing.samples, length)
        axes.scatter(samples, position + spread, s=5, color="black", alpha=0.35, linewidths=0)
        axes.plot([median, p90], [position] * 2, color="black", marker="|", markevery=[1])
        axes.annotate(
            f"median {duration(timing.median)}",
            (median, position - 0.22),  # above the bar's end, clear of the samples
            xytext=(0, 1),
            textcoords="offset points",
            ha="right" if median > 0.4 * longest / length else "left",
            va="bottom",
            size=8.5,
        )
    axes.set_yticks(range(len(timings)), [literal(name, 30) for name in timings])
    axes.set_ylim(len(timings) - 0.6, -0.7)
    axes.set_xlim(0, 1.1 * longest / length)
    axes.set_xlabel(f"time per run ({unit}): bar to the median, whisker to p90")
    tidy_axes(axes)


def latency_panels(panels: Sequence[tuple[str, Mapping[str, Timing]]], height: float) -> Figure:
    """One below the other, each with its title, which is drawn as it is."""
    figure = new_figure(7.5, height * len(panels))
    column = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (title, timings) in zip(column, panels, strict=True):
        draw_latency(axes, timings)
        axes.set_title(title, loc="left", size=10)
    return figure
