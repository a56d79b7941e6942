"""The operators that this process knows."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

from opwright import system

if TYPE_CHECKING:
    from opwright.registry.operator import Operator
    from opwright.rewrite.fusion import Fusion

Operators: TypeAlias = Mapping[tuple[str, str], "Operator"]

_operators: dict[tuple[str, str], "Operator"] = {}
_built_in: dict[tuple[str, str], "Operator"] = {}
_pending: list[Callable[[], None]] = []
_in_view: ContextVar[Operators | None] = ContextVar("operators", default=None)
_lock = threading.RLock()
system.hold_across_forks(_lock)


def load_on_first_use(register: Callable[[], None]) -> None:
    """Put off a registration, and the imports it needs, until the registry is first used."""
    _pending.append(register)


def _loaded() -> dict[tuple[str, str], "Operator"]:
    with _lock:
        while _pending:
            register = _pending.pop()
            try:
                register()
            except BaseException:  # an interrupt during the imports must not leave half a registry
                _pending.append(register)
                raise
            _built_in.update(_operators)
    return _operators


def add_operator(operator: "Operator") -> None:
    """Add an operator, or replace the one of the same name."""
    _loaded()[operator.domain, operator.op_type] = operator


def remove_operator(domain: str, op_type: str) -> None:
    del _loaded()[domain, op_type]


def snapshot() -> Operators:
    return dict(_in_view.get() or _loaded())


@contextmanager
def as_of(operators: Operators) -> Iterator[None]:
    """Look operators up in a snapshot, in this thread only."""
    token = _in_view.set(operators)
    try:
        yield
    finally:
        _in_view.reset(token)


def find_operator(domain: str, op_type: str) -> "Operator | None":
    return (_in_view.get() or _loaded()).get((domain, op_type))


def built_in_operator(domain: str, op_type: str) -> "Operator | None":
    """As opwright ships it, whatever has been registered over it since."""
    _loaded()
    return _built_in.get((domain, op_type))


def all_operators() -> list["Operator"]:
    return [operator for _, operator in sorted(snapshot().items())]


def is_users(fusion: "Fusion") -> bool:
    _loaded()
    return not any(fusion is own for operator in _built_in.values() for own in operator.fusions)


def has_users_fusions() -> bool:
    return any(is_users(f) for operator in snapshot().values() for f in operator.fusions)
