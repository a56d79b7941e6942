"""Follows a model's error from node to node."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from opwright import _core
from opwright.arguments import thread_count
from opwright.dtypes import Array
from opwright.graph import edit
from opwright.graph.lower import is_constant_node
from opwright.graph.source import ModelLike, read_source
from opwright.measure.comparison import prepare_feeds
from opwright.measure.difference import relative_error
from opwright.measure.reference_run import ReferenceRun
from opwright.measure.stepping import Values, is_float
from opwright.measure.stock import ONNXRUNTIME, OURS
from opwright.measure.traced_run import TracedRun, our_run, stock_optimised_run
from opwright.output.display import progress_bar
from opwright.output.tables import Table
from opwright.registry.selection import make_options
from opwright.runtime.staged import own_reads

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SAMPLES, _ROWS_SHOWN, _LARGEST_HALF = 512, 10, 65504
_LOWEST = float(np.finfo("float32").min)
# A fused step is named after the first of these that it holds.
_WEIGHTY = ("Attention", "Softmax", "CDist", "Scan", "Conv", "Gemm", "MatMul", "Normalization")


@dataclass(frozen=True)
class TraceRow:
    value: str
    node: str
    op_type: str
    error: float
    """The length of its difference from the reference, over the reference's length. For whole
    numbers and text, the share that differ."""
    own_error: float
    """The same, when its node is given the reference's inputs."""
    largest: float
    """Of its finite sizes, or of the reference's."""
    remark: str
    nodes: tuple[str, ...] = field(repr=False)
    """All the model's nodes that the step from the last such values stands for."""
    non_finite: int = field(repr=False)
    overflows_float16: bool = field(repr=False)
    samples: tuple[Array, Array] = field(repr=False, compare=False)
    """Some of the reference's values, and the same ones as they were computed."""


class Trace(Table[TraceRow]):
    """A row for each value, in the order of their computation. It displays the worst of them."""

    def __init__(self, rows: Iterable[TraceRow], title: str, notes: Iterable[str]) -> None:
        super().__init__(TraceRow, rows, notes)
        self.title = title

    @property
    def worst(self) -> TraceRow:
        """The row whose node adds the most error."""
        if not self.rows:
            raise ValueError("the model computes no value that can be traced")
        return self.ranked()[0]

    @property
    def first_non_finite(self) -> TraceRow | None:
        """Infinities that the model itself holds, as a mask may, do not count."""
        return next((row for row in self if row.non_finite), None)

    def ranked(self) -> Table[TraceRow]:
        return Table(TraceRow, sorted(self, key=lambda row: -np.nan_to_num(row.own_error)))

    def plot(self, value: str | None = None) -> "Figure":
        """Error along the depth. With the name of a value or a node, its values too."""
        from opwright.measure.error_plots import plot_trace  # matplotlib is slow to import

        named = [row for row in self if row.value == value] or self.where(node=value)
        if value is not None and not named:
            raise ValueError(f"the trace has no value or node {value!r}")
        return plot_trace(self, named[0] if named else None)

    def summary(self) -> Table[TraceRow]:
        """The nodes that add the most error, and what else was found."""
        notes = [f"{self.title}: the {min(len(self), _ROWS_SHOWN)} worst of {len(self)} values."]
        if first := self.first_non_finite:
            notes.append(
                f"The first NaN or infinity is in {first.value!r}, "
                f"from {first.op_type} node {first.node!r}."
            )
        if large := self.where(overflows_float16=True):
            notes.append(
                f"{len(large)} of them would overflow float16; the first is {large[0].value!r}."
            )
        return Table(TraceRow, self.ranked()[:_ROWS_SHOWN], [*notes, *self.notes])

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_() + self._folded_html(f"All {len(self)} values")


def trace(
    model: ModelLike,
    feeds: Mapping[str, Any] | None = None,
    *,
    runtime: str = OURS,
    dims: Mapping[str, int] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    **session_options: Any,
) -> Trace:
    """Which node first goes wrong? Each of the model's values that survives fusion gets a row.

    The reference is the graph as it was written, with each node in float64 if that can run, and
    else in float32. ``runtime="onnxruntime"`` traces ONNX Runtime without opwright. Without feeds,
    some are made up, with the sizes in ``dims``. The other options are those of `Session`.
    """
    if runtime not in (OURS, ONNXRUNTIME):
        raise ValueError(f"runtime must be {OURS!r} or {ONNXRUNTIME!r}, not {runtime!r}")
    options, count = (
        make_options(**session_options),
        thread_count(threads) or _core.default_threads(),
    )
    if runtime == ONNXRUNTIME and options != make_options():
        raise ValueError(
            f"ONNX Runtime takes none of opwright's options: {', '.join(session_options)}"
        )
    source = read_source(model)
    _, ready, notes = prepare_feeds(source, feeds, dims, {}, 0)
    reference = ReferenceRun(source, ready, count)
    with ExitStack() as stack:
        run = our_run(source, options, count) if runtime == OURS else None
        run = run or stock_optimised_run(source, reference.model, count, stack)
        rows = list(_rows(run, reference, ready, progress))
    narrow = f", but for {', '.join(reference.in_float32)}" if reference.in_float32 else ""
    notes.append(f"The reference ran in float64{narrow}.")
    if options.padding == "skip":
        notes.append("A trace computes the padding too, so that each value keeps its shape.")
    setting = f" with precision={options.precision!r}" * (options.precision != "exact")
    return Trace(rows, f"In {runtime}{setting}", notes)


def _traced_names(run: TracedRun, live: Iterable[ir.Value]) -> dict[ir.Value, str]:
    made = {value.name for value in live if value.producer()}
    return {
        value: name
        for value, name in run.names.items()
        if name in made and (maker := value.producer()) and not is_constant_node(maker)
    }


def _rows(
    run: TracedRun, reference: ReferenceRun, feeds: Mapping[str, Any], progress: bool | None
) -> Iterator[TraceRow]:
    graph, users = run.model.graph, edit.values_by_name(reference.model.graph)
    names = _traced_names(run, reference.live)
    reference.wanted = survivors = set(names.values())
    # One pass as it really runs, and one in which each value is put right before it is read.
    real, corrected = Values(graph, feeds), Values(graph, feeds)
    nodes = [node for node in graph if not is_constant_node(node)]
    for node in progress_bar(nodes, "tracing", progress):
        step = run.step_of(node)
        results, fed = step(real.read_by(node)), step(corrected.read_by(node))
        for index, (value, result) in enumerate(zip(node.outputs, results, strict=False)):
            if value not in names:
                continue
            name = names[value]
            exact = taken = reference.take(name)
            if isinstance(result, np.ndarray) and isinstance(exact, np.ndarray):
                exact = _with_summed_masks(exact)
                written = name in reference.written_infinities or exact is not taken
                yield _row(users[name], survivors, result, fed[index], exact, written)
                with np.errstate(all="ignore"):
                    fed[index] = exact.astype(result.dtype)
        real.finish(node, results)
        corrected.finish(node, fed)


def _with_summed_masks(exact: Array) -> Array:
    """Two masks at float32's lowest value add up to minus infinity there, and are meant to."""
    if exact.dtype != np.float64 or not exact.size or not exact.min() < _LOWEST:
        return exact
    return np.where((exact < _LOWEST) & (exact >= 4 * _LOWEST), -np.inf, exact)


def _covered(value: ir.Value, survivors: Collection[str]) -> list[ir.Node]:
    """Its own node first, and then those before it whose results were fused away."""
    found: dict[ir.Node, None] = {}
    pending = [value]
    while pending:
        node = pending.pop(0).producer()
        if node and node not in found and not is_constant_node(node) and node.op_type != "Shape":
            found[node] = None
            pending += (v for v in own_reads(node) if v.name not in survivors)
    return list(found)


def _row(
    value: ir.Value,
    survivors: Collection[str],
    result: Array,
    fed: Array,
    exact: Array,
    written: bool,
) -> TraceRow:
    nodes = _covered(value, survivors)
    main = next((n for word in _WEIGHTY for n in nodes if word in n.op_type), nodes[0])
    largest, non_finite, remarks = math.nan, 0, []
    if is_float(result):
        largest = max(_largest(result), _largest(exact))
        odd = (
            np.isnan(result)
            if written and np.array_equal(np.isinf(result), np.isinf(exact))
            else ~np.isfinite(result)
        )
        if non_finite := int(np.count_nonzero(odd)):
            remarks.append(f"{non_finite} NaN or infinite")
    if overflows := largest > _LARGEST_HALF:
        remarks.append("would overflow float16")
    if others := sum(
        n is not main and ("MatMul" in n.op_type or "Gemm" in n.op_type) for n in nodes
    ):
        remarks.append(f"fused with {others} product{'s' * (others > 1)}")
    if result.shape != exact.shape:
        remarks.append(f"shape {list(result.shape)}, not {list(exact.shape)}")
    places = np.unique(np.linspace(0, result.size - 1, min(_SAMPLES, result.size)).astype(int))
    plottable = result.shape == exact.shape and result.dtype.kind not in "OSU"
    theirs, ours = (
        x.flat[places].astype("float64") if plottable else np.empty(0) for x in (exact, result)
    )
    return TraceRow(
        value=value.name or "",
        node=main.name or "",
        op_type=main.op_type,
        error=relative_error(result, exact),
        own_error=relative_error(fed, exact),
        largest=largest,
        remark=", ".join(remarks),
        nodes=tuple(node.name or "" for node in nodes),
        non_finite=non_finite,
        overflows_float16=overflows,
        samples=(theirs, ours),
    )


def _largest(array: Array) -> float:
    sizes = np.abs(array if array.itemsize > 2 else array.astype("float32"))
    return float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
