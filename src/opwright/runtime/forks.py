"""Keeps forked children from hanging on threads that only their parent has."""

import ctypes
import os
import weakref
from collections.abc import Callable

from opwright import _core

_callbacks: set[weakref.WeakMethod[Callable[[], None]]] = set()


def call_in_children(method: Callable[[], None]) -> None:
    """For as long as the method's object lives."""
    _callbacks.add(weakref.WeakMethod(method, _callbacks.discard))


def never_free(value: object) -> None:
    """Freeing an ONNX Runtime session in a child would wait for its threads for ever."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _in_child() -> None:
    for reference in list(_callbacks):
        if method := reference():
            method()
    # ONNX Runtime starts a telemetry thread on import, and waits for it as the process ends.
    if os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        _core.exit_without_destructors()


os.register_at_fork(after_in_child=_in_child)
