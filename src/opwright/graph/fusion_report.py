"""What was fused and what nearly was: one row for each place in the model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from opwright.graph import edit

_GLUE = ("Constant", "Cast")


@dataclass(frozen=True)
class FusionRow:
    fusion: str
    node: str
    fused: bool
    reason: str


class Report:
    """Matches are given with their last node first."""

    def __init__(self) -> None:
        self._rows: list[tuple[ir.Node, FusionRow] | None] = []
        self._near_misses: dict[tuple[str, ir.Node], int] = {}
        self._made: dict[ir.Node, int] = {}
        self._taken: set[ir.Node] = set()

    def _add(self, node: ir.Node, row: FusionRow) -> int:
        self._rows.append((node, row))
        return len(self._rows) - 1

    def refused(self, fusion: str, nodes: Sequence[ir.Node], reason: str) -> None:
        last, *earlier = nodes
        if (fusion, last) in self._near_misses:
            return  # the first spelling to match is the most specific
        for node in earlier:  # a longer match says more than its beginning did
            if (fusion, node) in self._near_misses:
                self._rows[self._near_misses[fusion, node]] = None
        row = FusionRow(fusion, last.name or "", False, reason)
        self._near_misses[fusion, last] = self._add(last, row)

    def fused(self, fusion: str, nodes: Sequence[ir.Node], new_nodes: Sequence[ir.Node]) -> None:
        self._taken.update(node for node in nodes if node.graph is None)
        results = [node for node in new_nodes if node.domain] or new_nodes
        before = ", ".join(edit.history(reversed(nodes)))
        after = ", ".join(node.op_type for node in new_nodes if node.op_type not in _GLUE)
        row = FusionRow(fusion, nodes[0].name or "", True, f"{before} became {after}")
        # A fused node that takes in one more neighbour keeps its row.
        kinds = {node.op_type for node in results}
        for node in nodes:
            if node.op_type in kinds and node in self._made:
                place = self._made.pop(node)
                if entry := self._rows[place]:
                    row, self._rows[place] = replace(entry[1], reason=row.reason), None
        self._made |= dict.fromkeys(results, self._add(nodes[0], row))

    def rows(self) -> list[FusionRow]:
        """Without the near misses whose nodes a larger fusion then took."""
        entries = filter(None, self._rows)
        return [row for node, row in entries if row.fused or node not in self._taken]
