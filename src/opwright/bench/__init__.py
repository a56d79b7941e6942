"""Timing, comparisons with ONNX Runtime, benchmark suites and their reports."""

from opwright.bench.comparison import Comparison, compare
from opwright.bench.timing import Timing, measure

__all__ = ["Comparison", "Timing", "compare", "measure"]
