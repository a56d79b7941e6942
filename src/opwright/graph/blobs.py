"""Runs of bytes that stay where they are, in memory or in a file, until someone needs them."""

import os
import secrets
import stat
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opwright import system
from opwright.dtypes import Array

LARGEST_IN_MEMORY = 1 << 20
_CHUNK = 1 << 20


class Blob:
    """Bytes, an open file, which it then owns, or a path. Threads and forks may share one."""

    def __init__(self, place: bytes | int | Path, *, private: bool = False) -> None:
        self._place, self._private = place, private
        self.size = len(place) if isinstance(place, bytes) else os.stat(place).st_size  # noqa: PTH116
        if isinstance(place, int):
            weakref.finalize(self, os.close, place).atexit = False

    @classmethod
    def open(cls, path: Path) -> "Blob":
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and status.st_size > LARGEST_IN_MEMORY:
                return cls(os.dup(file.fileno()))
            return cls(file.read())

    def private_copy(self) -> "Blob":
        """One that no change to a file can reach, and that takes no memory if it is large."""
        if self._private or self.size <= LARGEST_IN_MEMORY:
            return self
        try:
            with os.fdopen(system.nameless_file(), "r+b") as file:
                system.reserve(file.fileno(), self.size)
                self.copy_to(file.fileno(), 0, self.size)
                return Blob(os.dup(file.fileno()), private=True)
        except OSError:  # nowhere to write, so memory it is
            return Blob(self.read(0, self.size))

    def lend_name(self) -> Path | None:
        """A path to a private copy's file, for the caller to unlink. None if it can have none."""
        if not self._private or not isinstance(self._place, int):
            return None
        try:
            path = Path(tempfile.gettempdir(), f"opwright-{secrets.token_hex(8)}").resolve()
            system.name_file(self._place, path)
        except OSError:
            return None
        return path

    def read(self, offset: int, count: int) -> bytes:
        """Fewer bytes where it ends first."""
        if isinstance(self._place, bytes):
            return self._place[offset : offset + count]
        if isinstance(self._place, int):  # an outline reads a few bytes for each node
            return _read(self._place, offset, count)
        with self._descriptor() as descriptor:
            return _read(descriptor, offset, count)

    def read_array(self, offset: int, count: int) -> Array:
        """An aligned copy, of uint8."""
        if isinstance(self._place, bytes):
            return np.frombuffer(self._place, np.uint8, count, offset).copy()
        array, done = np.empty(count, np.uint8), 0
        with self._descriptor() as descriptor:
            while done < count:
                done += _progress(system.read_into(descriptor, array[done:].data, offset + done))
        return array

    def copy_to(self, target: int, offset: int, count: int) -> None:
        """Write at an open file's position."""
        end = offset + count
        if not isinstance(self._place, bytes):
            # Where the system copies by itself, the bytes never enter this process.
            with self._descriptor() as descriptor, suppress(OSError, AttributeError):
                while offset < end and (
                    done := os.copy_file_range(descriptor, target, end - offset, offset)
                ):
                    offset += done
        while offset < end:
            offset += _progress(os.write(target, self.read(offset, min(_CHUNK, end - offset))))

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        if isinstance(self._place, Path):  # a model may have more data files than may be open
            with self._place.open("rb") as file:
                yield file.fileno()
        else:
            assert isinstance(self._place, int)
            yield self._place


def _read(descriptor: int, offset: int, count: int) -> bytes:
    content = system.read_at(descriptor, count, offset)
    while len(content) < count and (  # one call may read only a part
        more := system.read_at(descriptor, count - len(content), offset + len(content))
    ):
        content += more
    return content


def _progress(count: int) -> int:
    if not count:
        raise ValueError("a file of the model became shorter while it was read; load it again")
    return count


@dataclass(frozen=True)
class Region:
    blob: Blob
    location: str
    """The blob's name in a tensor's external data."""
    offset: int
    length: int

    def read(self) -> bytes:
        return self.blob.read(self.offset, self.length)
