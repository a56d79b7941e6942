"""How far apart two outputs are, whatever their kind."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.dtypes import Array

_PIECE = 1 << 16  # elements, so that no wide copy of a whole tensor is made


@dataclass(frozen=True)
class Difference:
    values: int
    changed: int
    """Values that are not equal. NaN equals NaN here."""
    largest: float | None = None
    """The largest absolute difference, or None for integers, booleans and strings."""
    non_finite: int = 0
    """Values that differ and are NaN or infinite on a side. ``largest`` leaves them out."""
    mismatch: str | None = None
    """Why the two cannot be compared value by value."""

    def __str__(self) -> str:
        if self.mismatch:
            return self.mismatch
        if not self.changed:
            return "identical"
        if self.largest is None:
            return f"{self.changed} of {self.values} differ"
        parts = [f"at most {self.largest:.2g}"] if self.changed > self.non_finite else []
        if self.non_finite:
            parts.append(f"{self.non_finite} of {self.values} differ by NaN or infinity")
        return ", and ".join(parts)


def gaps(first: Array, second: Array) -> Array:
    """Absolute differences: 0 for equal values and two NaNs, infinite for one NaN."""
    wide = np.result_type(*(a.dtype for a in (first, second) if a.dtype.kind in "fc"), np.float64)
    first, second = first.astype(wide), second.astype(wide)
    with np.errstate(invalid="ignore", over="ignore"):
        apart = np.abs(first - second)
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.where(np.isnan(apart), np.inf, apart))


def difference(first: Any, second: Any) -> Difference:
    """Between tensors, or sequences and maps of them, such as a ZipMap's."""
    left, right = dict(leaves(first)), dict(leaves(second))
    values = sum(leaf.size for leaf in left.values())
    if left.keys() != right.keys():
        return Difference(values, values, mismatch="their lengths or keys differ")
    changed, non_finite, largest = 0, 0, None
    for place, one in left.items():
        other = right[place]
        if one.shape != other.shape:
            mismatch = f"shape {list(one.shape)} against {list(other.shape)}"
            return Difference(values, values, mismatch=mismatch)
        kinds = {one.dtype.kind, other.dtype.kind}
        if kinds & set("OSU") or kinds <= set("biu"):
            changed += int(np.count_nonzero(one != other))
            continue
        apart = gaps(one, other)
        finite = np.isfinite(apart)
        changed += int(np.count_nonzero(apart))
        non_finite += int(np.count_nonzero(~finite))
        largest = max(largest or 0.0, float(apart.max(initial=0, where=finite)))
    return Difference(values, changed, largest, non_finite)


def leaves(value: Any, place: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Array]]:
    if isinstance(value, Mapping):
        keys = tuple(sorted(value))
        yield (*place, keys), np.array([value[key] for key in keys])
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, (*place, index))
    elif value is not None:
        yield place, np.asarray(value)


def largest_gap(first: Array, second: Array) -> float:
    return float(gaps(first, second).max(initial=0))


def relative_error(found: Array, exact: Array) -> float:
    """The difference's length over that of ``exact``. For whole numbers, the share that differ."""
    if found.shape != exact.shape:
        return math.inf
    if found.dtype.kind in "biuOSU":
        return float(np.mean(found != exact)) if found.size else 0.0
    apart = size = 0.0
    flat, truth = found.reshape(-1), exact.reshape(-1)
    for start in range(0, flat.size, _PIECE):
        piece = truth[start : start + _PIECE].astype("float64")
        apart = math.hypot(apart, _length(gaps(flat[start : start + _PIECE], piece)))
        size = math.hypot(size, _length(piece[np.isfinite(piece)]))
    return apart / size if size else apart


def _length(values: Array) -> float:
    largest = float(np.abs(values).max(initial=0))
    return largest * float(np.linalg.norm(values / largest)) if 0 < largest < math.inf else largest
