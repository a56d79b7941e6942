"""Writes files whole or not at all, and finds out early when it could not."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def real_path(path: PathLike) -> Path:
    return Path(os.path.realpath(path))


def same_file(first: PathLike, second: PathLike) -> bool:
    try:
        return Path(first).samefile(second)
    except OSError:
        return real_path(first) == real_path(second)


def is_stream(path: PathLike) -> bool:
    """A device or a pipe, which must be written to and never replaced."""
    return Path(path).is_char_device() or Path(path).is_fifo()


def scratch_beside(target: Path) -> "tempfile.TemporaryDirectory[str]":
    """A folder on the target's file system, from which a rename is atomic."""
    return tempfile.TemporaryDirectory(prefix=".opwright-", dir=target.parent)


def check_writable(path: PathLike, keep: Iterable[PathLike] = ()) -> None:
    """Raise a ValueError unless the file can be written without harm to those in ``keep``."""
    refusal, target = f"cannot write {os.fspath(path)!r}", real_path(path)
    for other in keep:
        if same_file(path, other):
            raise ValueError(f"{refusal}: that would overwrite {os.fspath(other)!r}")
    if is_stream(path):
        return
    if target.is_dir() or os.fspath(path).endswith(os.sep):
        raise ValueError(f"{refusal}: it names a folder, not a file")
    if target.is_symlink():
        raise ValueError(f"{refusal}: its symbolic links form a loop")
    if not target.parent.is_dir():
        raise ValueError(f"{refusal}: its folder does not exist")
    if target.exists() and not os.access(target, os.W_OK):
        raise ValueError(f"{refusal}: it is read-only")
    try:
        scratch_beside(target).cleanup()
    except OSError as error:
        raise ValueError(f"{refusal}: {error.strerror}") from None


def write_whole(path: PathLike, content: bytes) -> None:
    check_writable(path)
    with _replacing(path) as staged:
        staged.write_bytes(content)


@contextmanager
def _replacing(path: PathLike) -> Iterator[Path]:
    if is_stream(path):
        yield Path(path)
        return
    target = real_path(path)
    with scratch_beside(target) as folder:
        staged = Path(folder, target.name)
        yield staged
        if target.exists():
            shutil.copymode(target, staged)
        staged.replace(target)
