"""Places a directed acyclic graph in rows, so that every edge points down."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np

_GAP, _SWEEPS = 0.16, 6


@dataclass(frozen=True)
class Layout:
    centres: list[tuple[float, int]]
    """Each box's distance from the left, and its row."""
    paths: list[list[tuple[float, int]]]
    """For each edge, where it crosses every row from its source's to its target's."""
    width: float
    rows: int


def lay_out(widths: Sequence[float], edges: Sequence[tuple[int, int]]) -> Layout:
    """Boxes are numbered so that each edge goes from a lower number to a higher."""
    row_of, sizes = _rows(len(widths), edges), list(widths)
    chains = []
    lanes: dict[tuple[int, int], int] = {}
    for source, target in edges:
        chain = [source]
        # An edge gets a lane in each row that it passes, shared with others from its source.
        for row in range(row_of[source] + 1, row_of[target]):
            if (source, row) not in lanes:
                lanes[source, row] = len(sizes)
                sizes.append(0.0)
                row_of.append(row)
            chain.append(lanes[source, row])
        chains.append([*chain, target])

    above: dict[int, set[int]] = defaultdict(set)
    below: dict[int, set[int]] = defaultdict(set)
    for upper, lower in (step for chain in chains for step in pairwise(chain)):
        above[lower].add(upper)
        below[upper].add(lower)
    rows = [[i for i, at in enumerate(row_of) if at == row] for row in range(max(row_of) + 1)]
    x = [0.0] * len(sizes)
    for sweep in range(2 * _SWEEPS + 1):
        order, neighbours = (rows[::-1], below) if sweep % 2 else (rows, above)
        for members in order:
            wanted = {i: fmean([x[n] for n in neighbours[i]] or [x[i]]) for i in members}
            members.sort(key=wanted.__getitem__)
            placed = _spread([wanted[i] for i in members], [sizes[i] for i in members])
            for member, position in zip(members, placed, strict=True):
                x[member] = position

    left = min(at - size / 2 for at, size in zip(x, sizes, strict=True))
    right = max(at + size / 2 for at, size in zip(x, sizes, strict=True))
    places = [(at - left, row) for at, row in zip(x, row_of, strict=True)]
    paths = [[places[i] for i in chain] for chain in chains]
    return Layout(places[: len(widths)], paths, right - left, len(rows))


def _rows(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    rows = [0] * count
    readers = defaultdict(list)
    for source, target in sorted(edges):
        rows[target] = max(rows[target], rows[source] + 1)
        readers[source].append(target)
    for box in sorted(readers, reverse=True):  # as late as its readers allow, for short edges
        rows[box] = min(rows[reader] for reader in readers[box]) - 1
    return rows


def _spread(wanted: Sequence[float], sizes: Sequence[float]) -> list[float]:
    """The positions nearest to those wanted that keep the order and do not overlap."""
    packed = np.cumsum([0, *((a + b) / 2 + _GAP for a, b in pairwise(sizes))])
    groups: list[list[float]] = []
    for shift in np.subtract(wanted, packed):
        groups.append([shift])
        while len(groups) > 1 and fmean(groups[-2]) > fmean(groups[-1]):
            groups[-2:] = [groups[-2] + groups[-1]]
    return list(packed + [fmean(group) for group in groups for _ in group])
