"""Measures memory in a process of its own."""

import subprocess
import sys

import numpy as np
import onnx

_SCRIPT = """
import re, sys
from pathlib import Path
import numpy as np
import opwright as ow

def status(field):
    return 1024 * int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

def without_arena(options):
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False

folder, arena, *disable = sys.argv[1:]
configure = None if arena == "True" else without_arena
session = ow.Session(Path(folder, "model.onnx"), threads=2, disable=disable, configure=configure)
feeds = dict(np.load(Path(folder, "feeds.npz")))
before = status("VmRSS")
session.run(None, feeds)
print(before, status("VmHWM"))
"""


def resident_bytes(folder, model, feeds, arena=True, disable=()):
    """The whole process's, before one run and at its highest."""
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "feeds.npz", **feeds)
    command = [sys.executable, "-c", _SCRIPT, folder, str(arena), *disable]
    return map(int, subprocess.run(command, check=True, capture_output=True).stdout.split())
