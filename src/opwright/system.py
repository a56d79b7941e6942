"""What differs between operating systems, on the Python side."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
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


def nameless_file() -> int:
    """The descriptor of an empty temporary file. On Linux, `name_file` can name it once."""
    with suppress(OSError, AttributeError):
        return os.open(tempfile.gettempdir(), os.O_TMPFILE | os.O_RDWR, 0o600)
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def reserve(descriptor: int, size: int) -> None:
    """Set a file's room aside at once, where that can be done. Writing it is then faster."""
    with suppress(OSError, AttributeError):
        os.posix_fallocate(descriptor, 0, size)


def name_file(descriptor: int, path: Path) -> None:
    """Raises OSError where that cannot be done."""
    if sys.platform != "linux":
        raise OSError("an open file cannot be given a name")
    # Without a folder's descriptor, Python would link to the link itself.
    os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
