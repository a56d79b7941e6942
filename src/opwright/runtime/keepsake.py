"""Keeps the way back to a Session's model, for pickling and forks, without holding it in memory."""

import mmap
import os
import tempfile
import weakref

from opwright.graph.source import Source

_LARGEST_IN_MEMORY = 1 << 20


class Keepsake:
    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._size = len(source.data)
        self._data: bytes | None = source.data
        self._descriptor: int | None = None
        if self._size <= _LARGEST_IN_MEMORY:
            return
        # A nameless copy: the user's own file may be replaced, or be on another machine.
        try:
            with tempfile.TemporaryFile() as file:
                file.write(source.data)
                file.flush()
                self._descriptor = os.dup(file.fileno())
        except OSError:
            return  # nowhere to write, so memory it is
        weakref.finalize(self, os.close, self._descriptor)
        self._data = None

    def source(self) -> Source:
        if self._data is not None:
            return Source(self._data, self._path)
        assert self._descriptor is not None
        with mmap.mmap(self._descriptor, self._size, access=mmap.ACCESS_READ) as mapped:
            return Source(mapped[:], self._path)
