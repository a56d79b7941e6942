"""Keeps forked children from hanging on threads that only their parent has."""

import ctypes
import os
import weakref
from pathlib import Path
from typing import Protocol

import onnxruntime  # noqa: F401  (it decides on its telemetry as it is imported)

from opwright import _core


class ForkAware(Protocol):
    def _after_fork(self) -> None: ...


_watchers: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def tell_in_children(watcher: ForkAware) -> None:
    """For as long as it lives."""
    _watchers.add(watcher)


def never_free(value: object) -> None:
    """Freeing an ONNX Runtime session in a child would wait for its threads for ever."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _telemetry_may_run() -> bool:
    if os.environ.get("ORT_DISABLE_TELEMETRY", "").lower() not in ("1", "true"):
        return True
    # The variable may have been set after an earlier import. The telemetry's database shows that.
    mappings = Path("/proc/self/maps")
    return mappings.exists() and b"/.onnxruntime/onnxruntime.db" in mappings.read_bytes()


_TELEMETRY = _telemetry_may_run()


def _in_child() -> None:
    for watcher in list(_watchers):
        watcher._after_fork()
    # ONNX Runtime waits for its telemetry thread as the process ends.
    if _TELEMETRY:
        _core.exit_without_destructors()


os.register_at_fork(after_in_child=_in_child)
