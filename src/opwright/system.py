"""What differs between operating systems, on the Python side."""

import os
import sys
import threading
from collections.abc import Callable
from typing import Any

LIBRARY = {"win32": "opwright.dll", "darwin": "libopwright.dylib"}.get(
    sys.platform, "libopwright.so"
)

_seeking = threading.Lock()


def after_fork(in_child: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=in_child)


def hold_across_forks(lock: Any) -> None:
    """So that a child inherits neither half a change, nor a lock that another thread holds."""
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)


def read_at(descriptor: int, count: int, offset: int) -> bytes:
    """It may read fewer bytes. Threads and forks may share the file."""
    if hasattr(os, "pread"):
        return os.pread(descriptor, min(count, 1 << 30), offset)
    with _seeking:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, min(count, 1 << 30))


def read_into(descriptor: int, buffer: memoryview, offset: int) -> int:
    """The same, and returns how many."""
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [buffer[: 1 << 30]], offset)
    content = read_at(descriptor, min(len(buffer), 1 << 20), offset)
    buffer[: len(content)] = content
    return len(content)
