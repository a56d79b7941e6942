"""Results made of typed rows, which print as text and render as escaped HTML."""

import dataclasses
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, TypeVar, overload

Row = TypeVar("Row")


def cell_text(value: object) -> str:
    """One line of plain text. Control characters are spelled out, so they cannot act."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, tuple | list):
        return ", ".join(map(cell_text, value))
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def html_text(value: object) -> str:
    # A dollar sign in an element of its own is not taken for the start of a formula.
    return escape(cell_text(value)).replace("$", "<span>$</span>")


class Table(Sequence[Row]):
    """A sequence of dataclass rows. A field declared with ``repr=False`` is not displayed."""

    def __init__(self, row_type: type[Row], rows: Iterable[Row], notes: Iterable[str] = ()) -> None:
        self.row_type = row_type
        self.rows = tuple(rows)
        self.notes = tuple(notes)

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice) -> "Table[Row]": ...
    def __getitem__(self, index: int | slice) -> "Row | Table[Row]":
        if isinstance(index, slice):
            return Table(self.row_type, self.rows[index], self.notes)
        return self.rows[index]

    def __len__(self) -> int:
        return len(self.rows)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table | list | tuple) and self.rows == tuple(other)

    @property
    def columns(self) -> list[str]:
        row_type: Any = self.row_type
        return [field.name for field in dataclasses.fields(row_type) if field.repr]

    def where(self, **values: object) -> "Table[Row]":
        """The rows whose fields equal the given values."""
        rows = (r for r in self.rows if all(getattr(r, k) == v for k, v in values.items()))
        return Table(self.row_type, rows, self.notes)

    def _cells(self) -> list[list[object]]:
        columns = self.columns
        return [[getattr(row, column) for column in columns] for row in self.rows]

    def __repr__(self) -> str:
        body = [[cell_text(value) for value in row] for row in self._cells()]
        widths = [max(map(len, column)) for column in zip(self.columns, *body, strict=True)]
        lines = [
            "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
            for row in (self.columns, *body)
        ]
        return "\n".join([*lines, *map(cell_text, self.notes)])

    def _folded_html(self, label: str) -> str:
        """The rows, hidden until the label is clicked."""
        rows = Table(self.row_type, self.rows)._repr_html_()
        return f"<details><summary>{html_text(label)}</summary>{rows}</details>"

    def _repr_html_(self) -> str:
        def line(tag: str, values: Iterable[object]) -> str:
            cells = (f'<{tag} style="text-align:left">{html_text(v)}</{tag}>' for v in values)
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row) for row in self._cells())
        notes = "".join(f"<p>{html_text(note)}</p>" for note in self.notes)
        return (
            f"<table><thead>{line('th', self.columns)}</thead><tbody>{body}</tbody></table>{notes}"
        )
