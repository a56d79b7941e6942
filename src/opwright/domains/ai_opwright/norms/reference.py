"""The norms of the rounded sum, in higher precision, and how far a kernel may be from them."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from opwright.domains.standard.gelu.reference import widen, with_rounding
from opwright.dtypes import Array, epsilon

_ROUNDINGS = 24


@dataclass(frozen=True)
class Moments:
    total: Array
    mean: Array
    factor: Array

    @property
    def normalised(self) -> Array:
        with np.errstate(invalid="ignore"):
            return np.asarray((self.total - self.mean) * self.factor)

    def result(self, scale: Array | None, bias: Array | None) -> Array:
        scaled = self.normalised if scale is None else self.normalised * widen(scale)
        return scaled if bias is None else scaled + widen(bias)

    def error(self, exact: Array, scale: Array | None, dtype: np.dtype[np.generic]) -> Array:
        unit = _ROUNDINGS * epsilon(_computing_type(dtype))
        # Only a row whose spread is within rounding of its mean makes this differ from 1.
        cramped = (1 + unit * np.abs(self.mean) * self.factor) ** 2
        error = unit * (1 + np.abs(self.normalised)) * cramped
        error = error if scale is None else error * np.abs(widen(scale))
        return with_rounding(exact, with_rounding(exact, error, _computing_type(dtype)), dtype)


def _computing_type(dtype: np.dtype[np.generic]) -> str:
    return "float64" if dtype == np.float64 else "float32"


def moments(centres: bool, x: Array, *addends: Array | None, axis: int, epsilon: float) -> Moments:
    axes = tuple(range(axis % x.ndim - x.ndim, 0))
    terms = (a.astype(_computing_type(x.dtype)) for a in (x, *addends) if a is not None)
    with np.errstate(all="ignore"):
        total = widen(reduce(np.add, terms))
        count = np.prod([total.shape[axis] for axis in axes])
        mean = total.sum(axes, keepdims=True) / count if centres else np.zeros((), total.dtype)
        variance = np.square(total - mean).sum(axes, keepdims=True) / count
        return Moments(total, mean, 1 / np.sqrt(variance + epsilon))


def reference(
    centres: bool,
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *addends: Array | None,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> tuple[Array, Array]:
    found = moments(centres, x, *addends, axis=axis, epsilon=epsilon)
    return found.result(scale, bias), found.total


def error_bound(
    centres: bool,
    exact: Array,
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *addends: Array | None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    return moments(centres, x, *addends, axis=axis, epsilon=epsilon).error(exact, scale, x.dtype)
