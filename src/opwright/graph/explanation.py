"""What ``explain()`` says of a model's nodes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from opwright.output.tables import Table

AT_LOAD = "its inputs are constant, so it is computed once, at load"
WOULD_SKIP = "padding='skip' would leave them out"
_NEAR_MISS = "opwright.near_miss"
_MOST_GROUPS, _MOST_OPERATORS, _LONGEST_REASON = 20, 3, 120


@dataclass(frozen=True)
class Route:
    node: str
    op_type: str
    route: Literal["native", "promoted", "onnxruntime"]
    kernel: str | None
    """The usage name, for a native route."""
    reason: str


@dataclass(frozen=True)
class RouteGroup:
    nodes: int
    route: str
    kernel: str | None
    operators: str
    reason: str


class Explanation(Table[Route]):
    """A row per node. Jupyter shows the summary, with the rows folded beneath it."""

    def __init__(self, rows: Iterable[Route], notes: Iterable[str] = ()) -> None:
        super().__init__(Route, rows, notes)

    def summary(self) -> Table[RouteGroup]:
        """Like rows grouped and counted: one screen for any model."""
        groups: defaultdict[tuple[str, str | None, str], list[Route]] = defaultdict(list)
        for row in self:
            groups[row.route, row.kernel, _general(row.reason)].append(row)
        if len(groups) > _MOST_GROUPS:
            for key in sorted(groups, key=lambda key: -len(groups[key]))[_MOST_GROUPS - 3 :]:
                groups[key[0], None, "various: see the rows"] += groups.pop(key)
        largest = sorted(groups.items(), key=lambda item: (item[0][0], -len(item[1])))
        rows = (
            RouteGroup(len(g), route, kernel, _counted(g), why)
            for (route, kernel, why), g in largest
        )
        return Table(
            RouteGroup, rows, (_shortened(note, 2 * _LONGEST_REASON) for note in self.notes)
        )

    @property
    def could_skip_padding(self) -> bool:
        """Whether ``padding="skip"`` would leave out work that is now done."""
        return any(WOULD_SKIP in note for note in self.notes)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_() + self._folded_html(f"All {len(self)} nodes")


def _general(reason: str) -> str:
    """Without what differs from one layer to the next: names, and the list of what was fused."""
    plain = re.sub(r"^fuses [^;]*; ", "", re.sub(r"(?<!\w)'[^']*'", "…", reason))
    return _shortened(plain, _LONGEST_REASON)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _counted(rows: Iterable[Route]) -> str:
    counts = Counter(row.op_type for row in rows).most_common()
    if len(counts) == 1:
        return counts[0][0]
    named = ", ".join(f"{count} {op_type}" for op_type, count in counts[:_MOST_OPERATORS])
    return named + (f" and {len(counts) - _MOST_OPERATORS} more kinds") * (
        len(counts) > _MOST_OPERATORS
    )


def note_near_miss(node: ir.Node, fusion: str, reason: str) -> None:
    node.meta[_NEAR_MISS] = f"not fused as {fusion}: {reason}"


def hosted_route(node: ir.Node, reason: str, *, promoted: bool = False) -> Route:
    reason = node.meta.get(_NEAR_MISS, reason)
    if promoted:
        reason = f"{reason}; ONNX Runtime computes it in float32"
    return Route(
        node.name or "", node.op_type, "promoted" if promoted else "onnxruntime", None, reason
    )


def settled_notes(before: Iterable[ir.Node], after: Iterable[ir.Node]) -> list[str]:
    """Counts the nodes that normalising took away, which have no row."""
    kept = {node.name for node in after}
    counts = Counter(n.op_type for n in before if n.name not in kept and n.op_type != "Constant")
    listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.most_common())
    return [f"Settled at load, so they do not run: {listed}."] if counts else []


def accuracy_notes(hosted: Iterable[ir.Node]) -> list[str]:
    """Where ONNX Runtime's optimiser trades accuracy for speed, as it would without us."""
    products = (node for node in hosted if node.op_type in ("Conv", "Gemm", "MatMul"))
    sources = (value.producer() for node in products for value in filter(None, node.inputs))
    if any(source and source.op_type == "DequantizeLinear" for source in sources):
        return [
            "Where one operand of a product is quantised, ONNX Runtime may round the other to "
            "int8 too, as it does without opwright."
        ]
    return []
