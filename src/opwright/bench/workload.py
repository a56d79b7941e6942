"""What a suite hands to the runner."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opwright.bench.accuracy import Accuracy
from opwright.bench.settings import Settings
from opwright.graph.source import Source
from opwright.measure.timing import Call
from opwright.runtime.session import Session

Judge: TypeAlias = Callable[[Mapping[str, Any], str | None], Accuracy]
"""Takes every candidate's answer, and the peer's name."""


@dataclass(frozen=True, kw_only=True)
class Contest:
    calls: dict[str, Call]
    """Ours first."""
    peers: tuple[str, ...]
    """The speed-up is over the fastest of these. Other candidates are reported beside them."""
    judge: Judge
    shapes: tuple[tuple[int, ...], ...]
    session: Session | None = None
    kernel: str | None = None
    """The start of the name of a kernel that must run, whatever the Session says."""
    peer_model: tuple[Source, Mapping[str, Any]] | None = None
    """What ONNX Runtime runs, and its feeds."""
    multiply_adds: int = 0
    bytes_moved: int = 0
    gated: bool = True
    memory: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Workload:
    suite: str
    case: str
    dtype: str
    prepare: Callable[[Settings], AbstractContextManager[Contest]] = field(repr=False)
