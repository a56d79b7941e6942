"""The operators that this process knows."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opwright.registry.operator import Operator

_operators: dict[tuple[str, str], "Operator"] = {}
_built_in: dict[tuple[str, str], "Operator"] = {}
_pending: list[Callable[[], None]] = []
_lock = threading.RLock()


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


def find_operator(domain: str, op_type: str) -> "Operator | None":
    return _loaded().get((domain, op_type))


def built_in_operator(domain: str, op_type: str) -> "Operator | None":
    """As opwright ships it, whatever has been registered over it since."""
    _loaded()
    return _built_in.get((domain, op_type))


def all_operators() -> list["Operator"]:
    return [operator for _, operator in sorted(_loaded().items())]
