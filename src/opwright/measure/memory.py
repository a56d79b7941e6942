"""Resident memory, measured in a fresh process, where nothing earlier can hide it."""

import gc
import pickle
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

import opwright
from opwright import _core
from opwright.measure.timing import Call

Setup: TypeAlias = Callable[[], Call]
"""Imports and makes the inputs, then returns the work. It must pickle."""

_STATUS = Path("/proc/self/status")
_CHILD = "from opwright.measure.memory import serve; serve()"


def added_memory(setups: Mapping[str, Setup], *, peak: bool) -> dict[str, int]:
    """The bytes that each work adds, at its ``peak`` or while its result is kept. Linux only."""
    if not _STATUS.exists():
        return {}
    added = {}
    for name, setup in setups.items():
        child = subprocess.run(
            [sys.executable, "-P", "-c", _CHILD],
            input=pickle.dumps((setup, peak)),
            capture_output=True,
        )
        if child.returncode:
            lines = child.stderr.decode(errors="replace").splitlines()
            cause = lines[-1] if lines else f"exit status {child.returncode}"
            raise ValueError(f"the process that measures {name}'s memory failed: {cause}")
        added[name] = int(child.stdout.split()[-1])
    return added


def serve() -> None:
    setup, peak = pickle.load(sys.stdin.buffer)
    opwright.kernels()  # the registry's imports are not part of any work
    work = setup()
    before = _settled("VmRSS")
    _kept = work()
    print(_settled("VmHWM" if peak else "VmRSS") - before)


def _settled(field: str) -> int:
    gc.collect()
    _core.trim_heap()
    [line] = (line for line in _STATUS.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024
