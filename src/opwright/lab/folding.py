"""Makes a long graph short enough to read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from opwright.registry.values import reads

_SHORTEST_BLOCK, _LONGEST_BLOCK, _WORTH_FOLDING = 3, 600, 12


@dataclass(frozen=True)
class Repeats:
    """The further copies of the block that comes just before them."""

    nodes: Sequence[ir.Node]
    copies: int


def without_shape_arithmetic(graph: ir.Graph, nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """Those that read what the inputs hold, and not only their shapes."""
    live, kept = set(graph.inputs), []
    for node in nodes:
        reads_data = node.op_type not in ("Shape", "Size") and not live.isdisjoint(reads(node))
        if reads_data or any(value.is_graph_output() for value in node.outputs):
            live.update(node.outputs)
            kept.append(node)
    return kept


def fold_repeats(nodes: Sequence[ir.Node]) -> list[ir.Node | Repeats]:
    """Wherever the same operators come again in the same order, all but the first are one item."""
    kinds = np.unique([f"{n.domain}.{n.op_type}" for n in nodes], return_inverse=True)[1]
    saved, start, length = 0, 0, 0
    for period in range(_SHORTEST_BLOCK, min(len(nodes) // 2, _LONGEST_BLOCK) + 1):
        edges = np.flatnonzero(
            np.diff(kinds[period:] == kinds[:-period], prepend=False, append=False)
        )
        runs = edges[1::2] - edges[::2]
        if runs.size and (whole := runs.max() // period * period) > saved:
            # Aligned to the run's end: what comes before the first block often resembles its tail.
            saved, length = whole, period
            start = edges[1::2][runs.argmax()] + period - whole
    # A short repeat, such as the q, k and v of one block, is clearer drawn.
    if saved < _WORTH_FOLDING:
        return list(nodes)
    repeats = Repeats(nodes[start : start + saved], saved // length)
    return [
        *fold_repeats(nodes[: start - length]),
        *nodes[start - length : start],
        repeats,
        *fold_repeats(nodes[start + saved :]),
    ]
