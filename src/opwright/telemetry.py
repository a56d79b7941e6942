"""Imports ONNX Runtime, which decides at that moment whether to start its telemetry thread."""

import os
import sys
from importlib import import_module
from pathlib import Path

_SWITCH, _OFF = "ORT_DISABLE_TELEMETRY", ("1", "true")


def _was_switched_off() -> bool:
    if os.environ.get(_SWITCH, "").lower() not in _OFF:
        return False
    if "onnxruntime" not in sys.modules:
        return True
    # It may have been set since. Only the environment that the process began with is sure.
    initial = Path("/proc/self/environ")
    entries = initial.read_bytes().lower().split(b"\0") if os.access(initial, os.R_OK) else []
    return any(f"{_SWITCH.lower()}={off}".encode() in entries for off in _OFF)


MAY_RUN = not _was_switched_off()
import_module("onnxruntime")
