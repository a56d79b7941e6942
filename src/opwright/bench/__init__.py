"""Timing, comparisons with ONNX Runtime, benchmark suites and their reports."""

from opwright.bench.report import Report, load_report
from opwright.bench.rows import Row
from opwright.bench.runner import run, run_case
from opwright.bench.settings import Settings
from opwright.bench.suites import workloads
from opwright.measure.comparison import Comparison, compare
from opwright.measure.timing import Timing, measure
from opwright.registry.cases import Case

__all__ = [
    "Case",
    "Comparison",
    "Report",
    "Row",
    "Settings",
    "Timing",
    "compare",
    "load_report",
    "measure",
    "run",
    "run_case",
    "workloads",
]
