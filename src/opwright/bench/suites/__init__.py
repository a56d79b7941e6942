"""The suites: every operator's cases, and some whole models."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

from opwright.bench.suites import chain, exported, load, minilm, neighbours, operators, search
from opwright.bench.workload import Workload
from opwright.output.tables import Table

_SOURCES = (operators, chain, neighbours, search, minilm, exported, load)
_NAMES_SHOWN = 14


def workloads(
    suites: str | Iterable[str] = "all",
    cases: str | Iterable[str] = (),
    dtypes: str | Iterable[str] = (),
) -> Table[Workload]:
    """What `run` would run. A case is chosen by its name, its start up to a dash, or a glob."""
    found = [workload for source in _SOURCES for workload in source.workloads()]
    found.sort(key=lambda workload: workload.suite)
    found = _select(found, "suite", suites, lambda name, wanted: wanted in (name, "all"))
    found = _select(found, "dtype", dtypes, str.__eq__)
    return Table(Workload, _select(found, "case", cases, _names_case))


def _names_case(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}-*")


def _select(
    found: list[Workload],
    field: str,
    patterns: str | Iterable[str],
    matches: Callable[[str, str], bool],
) -> list[Workload]:
    wanted = [patterns] if isinstance(patterns, str) else list(patterns)
    known = list(dict.fromkeys(getattr(workload, field) for workload in found))
    for pattern in wanted:
        if not any(matches(name, pattern) for name in known):
            listed = ", ".join(known[:_NAMES_SHOWN])
            rest = (
                f" and {more} more (see --list)" if (more := len(known) - _NAMES_SHOWN) > 0 else ""
            )
            raise ValueError(f"no {field} matches {pattern!r}; there are {listed}{rest}")
    return [w for w in found if not wanted or any(matches(getattr(w, field), p) for p in wanted)]
