"""The picture of a benchmark report."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from opwright.bench.rows import Row
from opwright.measure.stock import OURS
from opwright.output.display import duration, times
from opwright.output.style import NEUTRAL, WARNING, colour_of, literal, new_figure, tidy_axes


def plot_rows(results: Sequence[Row], setting: str) -> Figure:
    """A panel per suite and type, with a bar per case. Cases without a peer show their latency."""
    suites: dict[str, dict[str, list[Row]]] = {}
    for row in results:
        suites.setdefault(row.suite, {}).setdefault(row.dtype, []).append(row)
    if not suites:
        raise ValueError("there is nothing to plot: no case ran")
    names = [list(dict.fromkeys(r.case for r in results if r.suite == s)) for s in suites]
    heights = [1.1 + 0.19 * len(cases) for cases in names]
    figure = new_figure(max(7.5, 2.2 + 2.7 * max(map(len, suites.values()))), 0.4 + sum(heights))
    figure.suptitle(literal(setting), size=10)
    bands = figure.subfigures(len(suites), squeeze=False, height_ratios=heights)[:, 0]
    for band, cases, (suite, by_type) in zip(bands, names, suites.items(), strict=True):
        panels = band.subplots(1, len(by_type), sharey=True, squeeze=False)[0]
        for axes, (dtype, rows) in zip(panels, by_type.items(), strict=True):
            _draw_cases(axes, rows, [cases.index(row.case) for row in rows])
            axes.set_title(literal(f"{suite}, {dtype}", 35), loc="left", size=10)
        panels[0].set_yticks(range(len(cases)), [literal(case, 32) for case in cases], size=8)
        panels[0].set_ylim(len(cases) - 0.4, -0.6)
    return figure


def _draw_cases(axes: Axes, rows: Sequence[Row], positions: Sequence[int]) -> None:
    peers = sorted({row.peer for row in rows if row.peer})
    values = []
    for row, position in zip(rows, positions, strict=True):
        median = row.timings[OURS].median
        if row.speedup:
            value, text = row.speedup, times(row.speedup)
            winner = OURS if value >= 1 else row.peer or ""
            axes.barh(position, value - 1, 0.7, left=1, color=colour_of(winner))
        elif peers:
            value, text = 1.0, f"{duration(median)}, no peer"
        else:
            value, text = median, duration(median)
            axes.scatter(value, position, s=14, color=colour_of(OURS))
        values.append(value)
        axes.annotate(
            f"{text} WRONG" if row.faults else text,
            (max(value, 1) if peers else value, position),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
            size=7,
            color=WARNING if row.faults else "black",
        )
    axes.set_xscale("log", base=2 if peers else 10)
    low, high = (
        (min(0.9, *values), max(2, *values)) if peers else (min(values) / 3, max(values) * 3)
    )
    axes.set_xlim(low / 1.2, high * (high / low) ** 0.35)
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×" if peers else lambda seconds, _: duration(seconds))
    if peers:
        axes.axvline(1, color=NEUTRAL, linewidth=1)
        axes.set_xlabel(f"speed-up over {literal(peers[0], 22) if len(peers) == 1 else 'the peer'}")
    else:
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.set_xlabel("median time; no peer")
    axes.xaxis.label.set_fontsize(9)
    axes.tick_params(labelsize=8)
    tidy_axes(axes)
