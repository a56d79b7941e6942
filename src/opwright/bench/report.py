"""The results of a benchmark run: rows, summaries, the gate, and changes since an earlier one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import TYPE_CHECKING, Any

from opwright.bench.rows import Line, Row, line_of, remarks_on
from opwright.bench.settings import Settings
from opwright.measure.environment import Environment
from opwright.measure.stock import OURS
from opwright.output.display import Page, duration, times
from opwright.output.documents import load_document, save_document
from opwright.output.files import PathLike
from opwright.output.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEAST_FOR_A_TYPE, LEAST_FOR_A_CASE = 1.0, 0.9
MOST_FOR_A_LOAD = {"minilm": (3.0, 1.2), "one-file-500mb": (3.0, 1.2), "forest-100": (1.5, 1.2)}
"""By case: time and peak memory, as multiples of ONNX Runtime's."""
_LARGE_SECONDS = 1e-4


@dataclass(frozen=True)
class Summary:
    suite: str
    dtype: str
    route: str
    cases: int
    large_cases_mean: float | None
    """The geometric mean of those that take the peer 100 µs or more: the kernel, not the call."""
    large_cases: int
    geometric_mean: float
    median: float
    worst: float
    worst_case: str


@dataclass(frozen=True)
class Change:
    suite: str
    case: str
    dtype: str
    before: str
    after: str
    gain: float
    """The earlier median over this one."""
    peer_gain: float | None
    """The same for the peer. Far from 1, the machine changed and not just our code."""


@dataclass(frozen=True)
class Skipped:
    suite: str
    case: str
    dtype: str
    reason: str


@dataclass(frozen=True, repr=False)
class Report(Page):
    environment: Environment
    settings: Settings
    rows: tuple[Row, ...]
    skipped: tuple[Skipped, ...] = ()

    def summary(self) -> Table[Summary]:
        """Speed-ups by suite, type and route."""
        return Table(Summary, _summarise(self.rows))

    def failures(self) -> list[str]:
        """Why ``--enforce`` fails, if it does."""
        found = [f"{row.label}: {fault}" for row in self.rows for fault in row.faults]
        found += [failure for row in self.rows for failure in _load_failures(row)]
        found += [failure for row in self.rows for failure in speed_failures(row)]
        gated = tuple(row for row in self.rows if row.gated)
        # On the other routes ONNX Runtime does the work, so a tie is the best there is.
        return found + [
            f"{s.suite} {s.dtype}: the median speed-up is {s.median:.3f}, under {LEAST_FOR_A_TYPE}"
            for s in _summarise(gated)
            if s.route == "native" and s.median < LEAST_FOR_A_TYPE
        ]

    def against(self, baseline: "Report") -> Table[Change]:
        """Each case that both reports have, at the same shapes."""
        earlier = {(row.label, row.shapes): row for row in baseline.rows}
        pairs = ((earlier.get((row.label, row.shapes)), row) for row in self.rows)
        changes = [_change(old, new) for old, new in pairs if old]
        before, now = baseline.environment, self.environment
        notes = [
            f"Against revision {before.revision}: {times(geometric_mean(c.gain for c in changes))} "
            f"its speed, as a geometric mean over {len(changes)} of {len(self.rows)} cases."
            if changes
            else "The baseline has none of these cases."
        ]
        if before.setting != now.setting:
            notes.append(f"The baseline ran on {before.setting}, and this on {now.setting}.")
        return Table(Change, changes, notes)

    def plot(self) -> "Figure":
        from opwright.bench.plots import plot_rows

        return plot_rows(self.rows, self.environment.setting)

    def save(self, path: PathLike) -> None:
        save_document(path, "benchmark", self)

    def _parts(self) -> Iterator[str | Table[Any]]:
        yield f"{self.environment.setting}; revision {self.environment.revision}"
        if self.rows:
            yield Table(Line, map(line_of, self.rows))
        alike = defaultdict(list)
        for row in self.rows:
            for remark in remarks_on(row):
                alike[remark].append(row.label)
        for skip in self.skipped:
            alike[f"skipped: {skip.reason}"].append(f"{skip.suite} {skip.case} {skip.dtype}")
        for remark, (first, *others) in alike.items():
            yield f"{first}{f' and {len(others)} more' if others else ''}: {remark}"
        if summary := self.summary():
            yield summary
        yield from (f"WRONG {row.label}: {fault}" for row in self.rows for fault in row.faults)


def load_report(path: PathLike) -> Report:
    """Open what `Report.save` or ``opwright bench --output`` wrote."""
    return load_document(path, "benchmark", Report)


def speed_failures(row: Row) -> list[str]:
    return [
        f"{row.label}: the {name} speed-up is {ratio:.3f}, under {LEAST_FOR_A_CASE}"
        for name, ratio in (("median", row.speedup), ("p90", row.tail_speedup))
        if row.gated and ratio is not None and ratio < LEAST_FOR_A_CASE
    ]


def _load_failures(row: Row) -> Iterator[str]:
    if row.suite != "load" or row.case not in MOST_FOR_A_LOAD or not (row.peer and row.speedup):
        return
    memory = row.memory[OURS] / row.memory[row.peer] if row.memory else 0
    ratios = {"time": 1 / row.speedup, "peak memory": memory}
    for (name, ratio), most in zip(ratios.items(), MOST_FOR_A_LOAD[row.case], strict=True):
        if ratio > most:
            yield f"{row.label}: its {name} is {ratio:.2f} times {row.peer}'s, over {most}"


def _summarise(rows: tuple[Row, ...]) -> Iterator[Summary]:
    groups = defaultdict(list)
    for row in rows:
        if row.peer and row.speedup:
            groups[row.suite, row.dtype, row.route].append(
                (row.speedup, row.case, row.timings[row.peer].median)
            )
    for key, results in groups.items():
        ratios = [ratio for ratio, _, _ in results]
        large = [ratio for ratio, _, seconds in results if seconds >= _LARGE_SECONDS]
        means = geometric_mean(large) if large else None, len(large), geometric_mean(ratios)
        yield Summary(*key, len(ratios), *means, median(ratios), *min(results)[:2])


def _change(old: Row, new: Row) -> Change:
    def gain(name: str) -> float:
        return old.timings[name].median / new.timings[name].median

    before, after = (duration(row.timings[OURS].median) for row in (old, new))
    peer_gain = gain(new.peer) if new.peer and new.peer in old.timings else None
    return Change(new.suite, new.case, new.dtype, before, after, gain(OURS), peer_gain)
