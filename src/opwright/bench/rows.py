"""The result of one benchmark case."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opwright.bench.accuracy import Accuracy
from opwright.bench.limits import Limit
from opwright.bench.profiling import Profile
from opwright.measure.stock import OURS
from opwright.measure.timing import Timing
from opwright.output.display import Page, duration, times
from opwright.output.tables import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPANS_SHOWN = 4


@dataclass(frozen=True, kw_only=True, repr=False)
class Row(Page):
    suite: str
    case: str
    dtype: str
    shapes: tuple[tuple[int, ...], ...]
    route: str
    kernels: tuple[str, ...]
    """Those that ran."""
    peer: str | None
    gated: bool
    speedup: float | None
    """The peer's median over ours."""
    tail_speedup: float | None
    """The peer's p90 over ours."""
    limit: Limit | None
    accuracy: Accuracy
    faults: tuple[str, ...]
    """Wrong answers, and intended kernels that did not run."""
    timings: dict[str, Timing]
    order: tuple[tuple[str, ...], ...]
    memory: dict[str, int] = field(default_factory=dict)
    profile: Profile | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.timings.keys() >= {OURS, self.peer or OURS}:
            raise ValueError(f"{self.label} lacks the timings of a candidate")
        if self.peer and not all(
            ratio and ratio > 0 for ratio in (self.speedup, self.tail_speedup)
        ):
            raise ValueError(f"{self.label} lacks a positive speed-up")

    @property
    def label(self) -> str:
        return f"{self.suite} {self.case} {self.dtype}"

    def plot(self) -> "Figure":
        from opwright.measure.plots import latency_panels  # matplotlib is slow to import
        from opwright.output.style import literal

        facts = [f"{times(self.speedup)} the speed of {self.peer}"] if self.peer else []
        if self.limit:
            facts.append(f"{self.limit.share:.0%} of this machine's {self.limit.kind}")
        title = f"{literal(self.label)}\n{literal(', '.join(facts))}"
        return latency_panels([(title, self.timings)], 1.3 + 0.5 * len(self.timings))

    def _parts(self) -> Iterator[str | Table[Any]]:
        yield Table(Line, [line_of(self)])
        yield from (*remarks_on(self), *self.faults)


@dataclass(frozen=True)
class Line:
    suite: str
    case: str
    dtype: str
    ours: str
    peer: str
    speedup: str
    p90: str
    limit: str
    error: str
    peer_error: str


def line_of(row: Row) -> Line:
    errors = {name: f"{error:.1e}" for name, error in row.accuracy.errors.items()}
    return Line(
        row.suite,
        row.case,
        row.dtype,
        duration(row.timings[OURS].median),
        duration(row.timings[row.peer].median) if row.peer else "",
        times(row.speedup),
        times(row.tail_speedup),
        f"{row.limit.share:.0%} of {row.limit.kind.partition(' ')[0]}" if row.limit else "",
        errors.get(OURS, ""),
        errors.get(row.peer or "", ""),
    )


def remarks_on(row: Row) -> Iterator[str]:
    yield from (*row.notes, *row.accuracy.remarks)
    if len(row.timings) > 2:
        ours = row.timings[OURS].median
        yield ", ".join(
            f"{name} takes {duration(timing.median)} ({times(timing.median / ours)} our time)"
            for name, timing in row.timings.items()
            if name != OURS
        )
    if row.memory:
        added = (f"{name} {size / 1e6:.1f} MB" for name, size in row.memory.items())
        yield f"added memory: {', '.join(added)}"
    for side in ("opwright", "onnxruntime"):
        if spans := getattr(row.profile, side, ())[:_SPANS_SHOWN]:
            yield f"{side} profile: " + ", ".join(f"{s.name} {duration(s.seconds)}" for s in spans)
