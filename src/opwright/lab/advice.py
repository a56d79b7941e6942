"""What a profile's figures suggest."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from opwright.bench.limits import fma_peak
from opwright.dtypes import SHORT_NAMES
from opwright.graph.explanation import Explanation
from opwright.machine import cpu_info
from opwright.measure.profiles import NodeTime
from opwright.measure.stock import ONNXRUNTIME, OURS
from opwright.measure.timing import Timing
from opwright.output.tables import Table
from opwright.registry.node_types import kernel_facts

_TYPES = {short: name for name, short in SHORT_NAMES.items()}
_WORTH_SAYING = 0.1  # of the time


def with_peaks(
    rows: Table[NodeTime], target: Mapping[str, str], threads: int, peaks: Callable[..., float]
) -> Table[NodeTime]:
    """Each product's rate, as a share of what bare multiply-adds of its type reach."""

    def with_peak(row: NodeTime) -> NodeTime:
        if not (row.multiply_adds and row.seconds):
            return row
        integers = any(word in row.op_type for word in ("Integer", "Quantize", "QLinear", "QGemm"))
        dtype = (
            _TYPES[row.kernel.split(".")[1]] if row.kernel else "int8" if integers else row.dtype
        )
        with_weights = (row.kernel or "").startswith("gemm.")
        rate = min(threads, cpu_info().threads) * peaks(
            dtype=dtype, with_weights=with_weights, **target
        )
        share = 2 * row.multiply_adds / row.seconds / rate
        return dataclasses.replace(row, share_of_peak=share, peak=f"{share:.0%} of peak")

    return Table(NodeTime, map(with_peak, rows))


def measured_peaks() -> Callable[..., float]:
    """Each is measured once for a profile, since the clock speed drifts."""
    return cache(fma_peak)


def busy_warning(timings: Mapping[str, Timing]) -> Iterator[str]:
    spread = max(timing.iqr / timing.median for timing in timings.values())
    start, own = time.perf_counter(), time.thread_time()
    while time.perf_counter() - start < 0.1:
        pass
    had = (time.thread_time() - own) / (time.perf_counter() - start)
    if had < 0.8 or spread > 0.25:
        yield (
            f"This machine is busy: one thread got {min(had, 1):.0%} of a CPU, and the runs "
            f"vary by {spread:.0%}. Trust the shares more than the times."
        )


def advice(
    nodes: Mapping[str, Table[NodeTime]],
    timings: Mapping[str, Timing],
    routes: Explanation,
    feeds: Mapping[str, Any],
    options: Mapping[str, Any],
    threads: int,
    target: Mapping[str, str],
) -> list[str]:
    rows = nodes[OURS]
    found = [
        *_on_products(rows, options, target),
        *_on_padding(routes, feeds),
        *_on_hosted(rows, routes),
    ]
    if threads < cpu_info().threads and timings[OURS].median > 2e-3:
        found.append(
            f"This ran on {threads} of {cpu_info().threads} CPUs. For latency, try more threads."
        )
    if (stock := timings.get(ONNXRUNTIME)) and stock.median < 0.9 * timings[OURS].median:
        found.insert(
            0,
            "ONNX Runtime alone was faster here; `ow.compare` measures that more closely.",
        )
    if not found and rows:
        found.append(f"Nothing stands out: the slowest node takes {rows[0].share:.0%} of the time.")
    return found


def _on_products(
    rows: Table[NodeTime], options: Mapping[str, Any], target: Mapping[str, str]
) -> Iterator[str]:
    products = [row for row in rows if row.share_of_peak]
    if (share := sum(row.share for row in products)) < 3 * _WORTH_SAYING:
        return
    peak = sum(row.share * (row.share_of_peak or 0) for row in products) / share
    said = f"Matrix products take {share:.0%} of the time, at {peak:.0%} of this CPU's peak."
    # The caches cannot feed AMX at its peak, however large the batch.
    on_amx = "amx" in kernel_facts("MatMul", (), tuple(target.items())).features
    if peak < (0.15 if on_amx else 0.5):
        said += " They are small, or wait for their weights: larger batches would use it better."
    if options.get("precision", "exact") != "int8" and any(
        "i8" not in (r.kernel or "i8") for r in products
    ):
        said += " A lower precision would speed them up; `ow.tradeoffs` shows what that costs."
    yield said


def _on_padding(routes: Explanation, feeds: Mapping[str, Any]) -> Iterator[str]:
    if routes.could_skip_padding:
        masks = (value for name, value in feeds.items() if "mask" in name.lower())
        if (
            padded := max((float(np.mean(mask == 0)) for mask in masks), default=0)
        ) > _WORTH_SAYING:
            yield f'{padded:.0%} of these tokens are padding, which padding="skip" would leave out.'


def _on_hosted(rows: Table[NodeTime], routes: Explanation) -> Iterator[str]:
    shares: Counter[str] = Counter()
    reasons = {row.node: row.reason for row in routes}
    hosted = [row for row in rows if row.route != "native"]
    for row in hosted:
        shares[row.op_type] += row.share  # type: ignore[assignment]
    for op_type, share in shares.most_common(2):
        slowest = next(row for row in hosted if row.op_type == op_type)
        if share > _WORTH_SAYING:
            reason = f": {reasons[slowest.node]}" if slowest.node in reasons else ""
            yield f"{op_type} takes {share:.0%} of the time, in ONNX Runtime{reason}."
    small = [row for row in hosted if row.seconds < 2e-5 * row.calls]
    if (total := sum(row.share for row in small)) > 3 * _WORTH_SAYING:
        yield f"Small nodes take {total:.0%} of the time, mostly in being called: run more at once."
