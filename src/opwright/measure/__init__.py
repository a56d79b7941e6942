"""Measures models: timing, made-up feeds, differences, comparisons and profiles."""

from opwright import telemetry as _telemetry  # noqa: F401  (must come before ONNX Runtime)
