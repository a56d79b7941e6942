"""Makes the sessions that other code creates ours."""

import threading
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import Any

import onnxruntime as ort

from opwright.graph.host import StockSession
from opwright.registry.selection import make_options
from opwright.runtime.drop_in import OUR_OPTIONS, InferenceSession

_in_force: list["Patch"] = []
_lock = threading.Lock()


class Patch(AbstractContextManager["Patch"]):
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def remove(self) -> None:
        """Sessions that exist already stay ours."""
        with _lock:
            if self in _in_force:
                _in_force.remove(self)
            if not _in_force:
                ort.InferenceSession.__init__ = StockSession.__init__

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __repr__(self) -> str:
        return (
            f"<opwright's patch of onnxruntime, {'in force' if self in _in_force else 'removed'}>"
        )


def patch_onnxruntime(**session_options: Any) -> Patch:
    """From now on, each new ``onnxruntime.InferenceSession`` is an `InferenceSession` of ours.

    That holds whichever was imported first, until ``remove()`` or the end of a ``with`` block.
    The options are those that our class takes by keyword. Of several patches, the latest counts.
    """
    if unknown := sorted(session_options.keys() - set(OUR_OPTIONS)):
        raise TypeError(
            f"unknown option {unknown[0]!r}; the known ones are {', '.join(OUR_OPTIONS)}"
        )
    checked = make_options(**session_options)
    # The names may have come from an iterator, which can be read only once.
    patch = Patch({**session_options, "disable": checked.disable, "keep_exact": checked.keep_exact})
    with _lock:
        _in_force.append(patch)
        ort.InferenceSession.__init__ = _become_ours
    return patch


# The class itself is changed, since other modules may hold it under names of their own.
@wraps(StockSession.__init__)
def _become_ours(self: Any, *arguments: Any, **keywords: Any) -> None:
    latest = _in_force[-1:]
    if not latest:
        return StockSession.__init__(self, *arguments, **keywords)  # type: ignore[no-any-return]
    if not isinstance(self, InferenceSession):
        self.__class__ = _with_ours(self.__class__)
    # Libraries ask for the first available provider. In ONNX Runtime's plain build that is Azure's,
    # which runs no node itself.
    self._opwright_passed_over = ("AzureExecutionProvider",)
    InferenceSession.__init__(self, *arguments, **{**latest[0].options, **keywords})


@cache
def _with_ours(kind: type) -> type:
    """A subclass keeps its own methods, and finds ours beneath them."""
    if kind is ort.InferenceSession:
        return InferenceSession
    return type(kind.__name__, (kind, InferenceSession), {"__module__": kind.__module__})
