"""Takes samples only while this thread has its core to itself.

A cloud machine's CPU is often one of a core's two hardware threads. While a stranger uses the
other, code runs up to twice as slowly, and not all code alike.
"""

from collections.abc import Callable
from time import perf_counter

from opwright._core import contention

_SHARED = 1.15  # times the level when alone
_FIRST_LOOK_SECONDS = 10
_RUN = 9  # readings in a row that must be as low, so that a fluke does not set the level


class Level:
    """What `contention` reads when the core is ours: the lowest that it has stayed at."""

    def __init__(self) -> None:
        self._alone = float("inf")
        self._recent = [float("inf")] * _RUN
        self.is_known = False

    def is_shared(self) -> bool:
        reading = contention()
        self._recent = [*self._recent[1:], reading]
        self._alone = min(self._alone, max(self._recent))
        return reading > _SHARED * self._alone

    def watch(self, seconds: float) -> None:
        end = perf_counter() + seconds
        while perf_counter() < end:
            self.is_shared()
        self.is_known = True


_level = Level()


class Patience:
    """That many seconds to spend on waiting, and on samples that must be taken again."""

    def __init__(self, seconds: float) -> None:
        self._left, self._watches = seconds, seconds > 0
        self.disturbed = 0
        """Samples that had to do, once the time was spent."""
        if self._watches and not _level.is_known:
            _level.watch(min(seconds, _FIRST_LOOK_SECONDS))

    def sample(self, take: Callable[[], float]) -> float:
        """Whether a sample stands never depends on its own value."""
        if not self._watches:
            return take()
        while True:
            start, spent = perf_counter(), self._left <= 0
            shared = _level.is_shared()
            if spent or not shared:
                value = take()
                shared |= _level.is_shared()
                if spent or not shared:
                    self.disturbed += shared
                    return value
            self._left -= perf_counter() - start
