"""How wrong a model's outputs are, each in the measure that suits it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from opwright.dtypes import Array
from opwright.measure.difference import leaves, relative_error

ErrorFunction: TypeAlias = Callable[[list[Any], list[Any]], float]
"""Takes a run's outputs, and the reference's."""

MEANINGS = {
    "cosine": "mean cosine distance",
    "labels": "share of labels that differ",
    "relative": "relative error",
}
_SCORES = re.compile("logit|prob|score|class", re.IGNORECASE)
_SHORTEST_EMBEDDING = 16


def _as_array(output: Any) -> Array:
    """A ZipMap's rows become a matrix, and any other sequence one long row."""
    if isinstance(output, np.ndarray):
        return output
    parts = [part for _, part in leaves(output)]
    if parts and len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([np.zeros(0), *(part.ravel() for part in parts)])


def suited_measure(name: str, output: Any) -> str:
    array = _as_array(output)
    width = array.shape[-1] if array.ndim else 1
    if array.dtype.kind in "biuOSU" or (_SCORES.search(name) and width > 1 and array.ndim > 1):
        return "labels"
    return "cosine" if array.ndim > 1 and width >= _SHORTEST_EMBEDDING else "relative"


def output_error(measure: str, output: Any, reference: Any) -> float:
    found, exact = _as_array(output), _as_array(reference)
    if (
        measure == "relative"
        or found.shape != exact.shape
        or found.dtype.kind in "biuOSU"
        or not found.size
    ):
        return relative_error(found, exact)
    found, exact = (
        np.atleast_2d(x).reshape(-1, np.atleast_1d(x).shape[-1]).astype("float64")
        for x in (found, exact)
    )
    odd = ~(np.isfinite(found) & np.isfinite(exact))
    if not np.array_equal(found[odd], exact[odd], equal_nan=True):
        return np.inf
    live = found.any(axis=1) | exact.any(axis=1)  # padding is zero in both
    if not live.any():
        return 0.0
    if measure == "labels":
        return float(np.mean((found.argmax(axis=1) != exact.argmax(axis=1))[live]))
    found, exact = (_unit_rows(np.where(odd, 0, x)[live]) for x in (found, exact))
    return float(np.mean(np.square(found - exact).sum(axis=1) / 2))


def _unit_rows(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    unit: Array = rows / np.where(lengths > 0, lengths, 1)
    return unit


def error_function(
    chosen: str | ErrorFunction | None, names: Sequence[str], reference: Sequence[Any]
) -> tuple[ErrorFunction, str]:
    """With what it measures, in words. Of several outputs, the worst counts."""
    if callable(chosen):
        return chosen, getattr(chosen, "__name__", "error").replace("<lambda>", "your error")
    if chosen is not None and chosen not in MEANINGS:
        raise ValueError(
            f"error must be a function or one of {', '.join(MEANINGS)}, not {chosen!r}"
        )
    measures = [chosen or suited_measure(*pair) for pair in zip(names, reference, strict=True)]

    def worst(outputs: list[Any], exact: list[Any]) -> float:
        return max(map(output_error, measures, outputs, exact), default=0.0)

    return worst, " or ".join(MEANINGS[measure] for measure in dict.fromkeys(measures))
