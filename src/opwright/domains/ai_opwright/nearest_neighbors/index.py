"""Points that are kept between searches."""

import threading
from typing import Any

import numpy as np
import numpy.typing as npt

from opwright import _core
from opwright.arguments import text, thread_count, whole_number
from opwright.domains.com_microsoft.cdist.arrays import metric_attributes
from opwright.dtypes import FLOAT_TYPES, HALF_TYPES, Array, kernel_ready
from opwright.registry.array_kernel import to_array

_FORMAT = 1
_PIECE_ELEMENTS = 1 << 25  # a step of the progress bar


class Index:
    """An exact search for the nearest points, several times faster than computing every distance.

    It keeps a copy of ``points`` [K, N] in their own type, and 8-bit codes that rule most of them
    out for a query. The metrics are those of `knn`. ``progress`` shows a bar: by default, in a
    terminal or a notebook, once a build has taken two seconds.
    """

    def __init__(
        self,
        points: npt.ArrayLike,
        metric: str = "euclidean",
        p: float | None = None,
        *,
        threads: int | None = None,
        isa: str | None = None,
        progress: bool | None = None,
    ) -> None:
        rows = _matrix("points", points)
        if rows.dtype.name not in FLOAT_TYPES and not isinstance(points, list | tuple):
            raise TypeError(
                f"Index: points is {rows.dtype.name}, not one of {', '.join(FLOAT_TYPES)}; "
                "convert it with astype"
            )
        self._metric, self._p, self._features = metric, p, rows.shape[1]
        self._dtype = np.dtype(rows.dtype.name if rows.dtype.name in FLOAT_TYPES else "float64")
        attributes = metric_attributes(metric, p)
        if isa is not None:
            attributes["isa"] = text("isa", isa)
        self._held = _core.PointIndex(attributes, self._dtype.name, self._features)
        self._adding = threading.Lock()
        self.add(rows, threads=threads, progress=progress)

    @property
    def metric(self) -> str:
        return self._metric

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def nbytes(self) -> int:
        """Of the points and their codes."""
        return self._held.bytes

    def __len__(self) -> int:
        return self._held.count

    def add(
        self, points: npt.ArrayLike, *, threads: int | None = None, progress: bool | None = None
    ) -> None:
        """Append points, numbered from ``len(index)``. Searches see all of them, or none yet."""
        rows = self._fitting("points", points)
        # Plain lists have no type of their own to lose.
        if rows.dtype != self._dtype and not isinstance(points, list | tuple):
            self._require_lossless(rows)
        step = max(1, _PIECE_ELEMENTS // self._features)
        starts: Any = range(0, len(rows), step)
        if len(starts) > 1 or progress:
            from opwright.output.display import progress_bar

            starts = progress_bar(starts, "Indexing", progress)
        with self._adding:
            held, total = self._held, len(self) + len(rows)
            for start in starts:
                piece = kernel_ready(rows[start : start + step], self._dtype)
                held = held.extended(piece, total, thread_count(threads))
            self._held = held

    def search(
        self, queries: npt.ArrayLike, k: int, threads: int | None = None
    ) -> tuple[Array, Array]:
        """Each query's ``k`` best values and their points' indices, best first, both as [M, k].

        Ties go to the lower index, and NaN sorts last. The values are float32 for half points, and
        otherwise float64 if the points or the queries are.
        """
        rows = self._fitting("queries", queries)
        wide = "float64" in (self._dtype.name, rows.dtype.name)
        if self._dtype.name in HALF_TYPES:
            wide = False
        elif rows.dtype.kind in "iub":
            wide = np.result_type(self._dtype, rows.dtype) == np.float64
        ready = kernel_ready(rows, np.float64 if wide else np.float32)
        try:
            return self._held.search(ready, whole_number("k", k), thread_count(threads))[:2]
        except ValueError as error:
            raise ValueError(f"Index: {str(error).replace('input B', 'the index')}") from None

    def _fitting(self, name: str, given: npt.ArrayLike) -> Array:
        rows = _matrix(name, given)
        if rows.shape[1] != self._features:
            raise ValueError(
                f"Index: {name} {list(rows.shape)} and the index differ in their number of "
                f"features; give each row {self._features} columns"
            )
        return rows

    def _require_lossless(self, rows: Array) -> None:
        with np.errstate(all="ignore"):
            kept = rows.astype(self._dtype).astype(rows.dtype)
            same = (kept == rows) | (rows != rows)
        if not same.all():
            raise TypeError(
                f"Index: it stores {self._dtype.name}, which would round these {rows.dtype.name} "
                "points; convert them with astype"
            )

    def __repr__(self) -> str:
        size = f"{len(self):,} {self._dtype.name} points of {self._features}"
        return f"<opwright.Index: {size}, {self._metric}>"

    # The codes are laid out for one CPU, and quick to make again.
    def __getstate__(self) -> dict[str, Any]:
        points = self._held.points()
        return {"format": _FORMAT, "metric": self._metric, "p": self._p, "points": points}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise ValueError(f"this Index has format {state['format']}; upgrade opwright")
        Index.__init__(self, state["points"], state["metric"], state["p"])


Index.__module__ = "opwright"  # which pickles then name, wherever this file moves


def _matrix(name: str, given: npt.ArrayLike) -> Array:
    rows = to_array(name, given)
    if rows.dtype.kind not in "iub" and rows.dtype.name not in FLOAT_TYPES:
        raise TypeError(
            f"Index: {name} is {rows.dtype.name}, not one of {', '.join(FLOAT_TYPES)}; "
            "convert it with astype"
        )
    if rows.ndim != 2:
        raise ValueError(
            f"Index: {name} must have rank 2, a row per point, but has shape {list(rows.shape)}; "
            "reshape it to [points, features]"
        )
    if rows.shape[1] == 0:
        raise ValueError(f"Index: {name} has no features; give each point at least one column")
    return rows
