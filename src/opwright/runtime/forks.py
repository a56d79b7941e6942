"""Keeps forked children from hanging on threads that only their parent has."""

import ctypes
import weakref
from typing import Protocol

from opwright import _core, system, telemetry


class ForkAware(Protocol):
    def _after_fork(self) -> None: ...


_watchers: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def tell_in_children(watcher: ForkAware) -> None:
    """For as long as it lives."""
    _watchers.add(watcher)


def never_free(value: object) -> None:
    """Freeing an ONNX Runtime session in a child would wait for its threads for ever."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _in_child() -> None:
    for watcher in list(_watchers):
        watcher._after_fork()
    # ONNX Runtime waits for its telemetry thread as the process ends.
    if telemetry.MAY_RUN:
        _core.exit_without_destructors()


system.after_fork(_in_child)
