"""Checks of the arguments that array kernels and sessions share."""

import operator
from typing import Any

from opwright import _core


def whole_number(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number: int = operator.index(value)
    if number.bit_length() > 63:
        raise ValueError(f"{name} is out of range: {number}")
    return number


def thread_count(threads: int | None) -> int:
    """The count for the extension, to which 0 means the default."""
    if threads is None:
        return 0
    count = whole_number("threads", threads)
    if not 1 <= count <= _core.MOST_THREADS:
        raise ValueError(
            f"threads must be between 1 and {_core.MOST_THREADS}, or None for all CPUs, not {count}"
        )
    return count


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    return value


def real_number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__") or isinstance(value, str):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)
