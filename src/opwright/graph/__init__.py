"""Reads, analyses and rewrites models. Names no operator of ours."""

from opwright import telemetry as _telemetry  # noqa: F401  (must come before ONNX Runtime)
