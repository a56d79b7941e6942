"""How results read: units, progress, and pages of tables as text or escaped HTML."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

from opwright.output.tables import Table, cell_text, html_text

Item = TypeVar("Item")


def time_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a duration, and its length in seconds."""
    return (
        ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e-3) if seconds >= 9.995e-4 else ("µs", 1e-6)
    )


def duration(seconds: float) -> str:
    unit, length = time_unit(seconds)
    return f"{seconds / length:.3g} {unit}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}×"


def progress_bar(items: Iterable[Item], label: str, shown: bool | None) -> "tqdm[Item]":
    """With None, the bar shows in a terminal or a notebook, once the work has taken a while."""
    if shown is None:
        shown = sys.stderr.isatty() or "ipykernel" in sys.modules
        return tqdm(items, label, leave=False, disable=not shown, delay=2.0)
    return tqdm(items, label, leave=False, disable=not shown)


class Page:
    """A result made of sentences and tables."""

    def _parts(self) -> Iterable[str | Table[Any]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        blocks = (cell_text(p) if isinstance(p, str) else f"\n{p!r}\n" for p in self._parts())
        return "\n".join(blocks).replace("\n\n\n", "\n\n").strip()

    def _repr_html_(self) -> str:
        return "".join(
            f"<p>{html_text(part)}</p>" if isinstance(part, str) else part._repr_html_()
            for part in self._parts()
        )
