"""Compiles a user's C++ against our headers, and keeps the result by its content."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from opwright.machine import library_path

ELEMENT_TYPES = {"float32": "float", "float64": "double"}
_SOURCE = "cell.cpp"
_MAIN = f'#include "compiled/kernel.h"\n#include "{_SOURCE}"\n#include "compiled/entry.h"\n'
_FLAGS = ("-std=c++20", "-O3", "-shared", "-fvisibility=hidden")
_MOST_LINES = 40


class CompileError(ValueError):
    """Its lines are numbered as those of the source."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows this in place of our own frames."""
        return str(self).splitlines()


def include_folder() -> Path:
    return Path(library_path()).with_name("include")


def _compiler() -> list[str]:
    chosen = os.environ.get("CXX", "").strip()
    named = [chosen] if shutil.which(chosen) else shlex.split(chosen)
    for command in [named] if named else (["c++"], ["g++"], ["clang++"]):
        if found := shutil.which(command[0]):
            return [os.path.abspath(found), *command[1:]]  # noqa: PTH100 (its name picks its mode)
    missing = f"CXX names {chosen!r}, which is not there" if named else "none was found"
    raise CompileError(
        f"compile_kernel needs a C++20 compiler, such as g++ or clang++, but {missing}."
    )


def _command(isa: str, dtype: str) -> list[str]:
    lines = map(str.split, (include_folder() / "flags.txt").read_text().splitlines())
    own = next(flags for name, *flags in lines if name == isa)
    defined = (f"OW_TARGET_{isa.upper()}", f"OW_ISA={isa}", f"OW_ELEMENT={ELEMENT_TYPES[dtype]}")
    anywhere = [] if sys.platform == "win32" else ["-fPIC"]
    return [*_compiler(), *_FLAGS, *anywhere, *own, *(f"-D{each}" for each in defined)]


def _cached_path(source: str, command: list[str]) -> Path | None:
    """None if there is no folder for it."""
    compiler = Path(command[0]).stat()
    facts = (source, command, compiler.st_size, compiler.st_mtime_ns, platform.platform())
    digest = hashlib.sha256(repr(facts).encode())
    for header in sorted(include_folder().rglob("*.h")):
        digest.update(header.read_bytes())
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = home / "opwright" / "kernels"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    name = digest.hexdigest()[:32] + Path(library_path()).suffix
    return folder.resolve() / name if os.access(folder, os.W_OK) else None


def _compile(source: str, command: list[str], folder: Path) -> Path:
    (folder / _SOURCE).write_text(f"{source}\n", "utf-8")
    (folder / "main.cpp").write_text(_MAIN)
    built = folder / f"kernel{Path(library_path()).suffix}"
    arguments = [*command, f"-I{include_folder()}", "main.cpp", "-o", built.name]
    done = subprocess.run(arguments, cwd=folder, capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").replace(f"{include_folder()}{os.sep}", "")
        lines = [line for line in said.splitlines() if "from main.cpp" not in line]
        raise CompileError("\n".join(["The kernel does not compile.", *lines[:_MOST_LINES]]))
    return built


def _address(library: Path) -> int:
    return ctypes.cast(ctypes.CDLL(str(library)).opwright_kernel, ctypes.c_void_p).value or 0


def _is_whole(library: Path) -> bool:
    """Loading a truncated library can kill the process."""
    with suppress(OSError):
        return library.with_suffix(".sha256").read_text() == _digest(library)
    return False


def _digest(library: Path) -> str:
    return hashlib.sha256(library.read_bytes()).hexdigest()


def load_kernel(source: str, isa: str, dtype: str) -> int:
    """The address of the kernel's entry, which is compiled unless it has been before."""
    command = _command(isa, dtype)
    kept = _cached_path(source, command)
    try:
        if kept and _is_whole(kept):
            return _address(kept)
        beside = kept.parent if kept else None
        with tempfile.TemporaryDirectory(dir=beside, ignore_cleanup_errors=True) as folder:
            built = _compile(source, command, Path(folder))
            if kept:
                kept.with_suffix(".sha256").write_text(_digest(built))
            return _address(built.replace(kept) if kept else built)
    except OSError as error:
        raise CompileError(f"The kernel cannot be loaded: {error}") from None
