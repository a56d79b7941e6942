"""Distances by their formulas, in higher precision, and how far a kernel may be from them."""

from typing import Any

import numpy as np

from opwright.dtypes import Array, epsilon

METRICS = (
    "sqeuclidean",
    "euclidean",
    "cityblock",
    "manhattan",
    "cosine",
    "minkowski",
    "chebyshev",
    "nan_sqeuclidean",
)
_BLOCK_ELEMENTS = 1 << 18


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise ValueError(f"unknown metric {metric!r}; the known ones are {', '.join(METRICS)}")


def _norm(differences: Array, metric: str, p: float) -> Any:
    if metric in ("cityblock", "manhattan"):
        return np.abs(differences).sum(axis=-1)
    if metric == "nan_sqeuclidean":
        return np.nansum(differences * differences, axis=-1)
    if metric == "chebyshev":
        return np.abs(differences).max(axis=-1)
    if metric == "minkowski":
        sizes = np.abs(differences)
        return (
            sizes.max(axis=-1)
            if p == np.inf
            else (sizes**p).sum(axis=-1) ** (1 / sizes.dtype.type(p))
        )
    squares = np.einsum("ijk,ijk->ij", differences, differences)
    return {"sqeuclidean": squares, "cosine": squares / 2}.get(metric, np.sqrt(squares))


def reference(a: Array, b: Array, metric: str = "sqeuclidean", p: float = 2.0) -> Array:
    check_metric(metric)
    wide = np.longdouble if a.dtype == np.float64 else np.float64
    a, b = a.astype(wide), b.astype(wide)
    result = np.empty((len(a), len(b)), wide)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        if metric == "cosine":
            a, b = (x / np.sqrt((x * x).sum(axis=1, keepdims=True)) for x in (a, b))
        step = max(1, _BLOCK_ELEMENTS // max(1, b.size))
        for start in range(0, len(a), step):
            result[start : start + step] = _norm(a[start : start + step, None] - b, metric, p)
    return result


def error_bound(
    exact: Array, a: Array, b: Array, metric: str = "sqeuclidean", p: float = 2.0
) -> Array:
    relative = (a.shape[1] + 2) * epsilon(a.dtype)
    bound: Array = relative * exact
    if metric == "cosine":  # rounding the unit rows moves each difference by a fixed amount
        bound = bound + relative * np.sqrt(2 * exact) + relative**2
    return bound / min(p, 1.0) if metric == "minkowski" else bound
