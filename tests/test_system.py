"""The Python side, with what Windows lacks taken away."""

from support import transformers
from support.processes import python


def test_a_large_model_loads_without_fork_or_positioned_reads(tmp_path):
    script = f"""
import os
import numpy as np, onnx, onnxruntime, onnxscript
for name in ("fork", "register_at_fork", "pread", "preadv", "copy_file_range", "sched_getaffinity"):
    delattr(os, name)
import opwright as ow
from runtime.test_weights import assert_looks_up, with_a_table
onnx.save(with_a_table(), {str(tmp_path / "m.onnx")!r})
import opwright.runtime.handover as handover, types
handover.sys = types.SimpleNamespace(platform="win32")
assert_looks_up(ow.Session({str(tmp_path / "m.onnx")!r}))
assert_looks_up(ow.InferenceSession({str(tmp_path / "m.onnx")!r}))
print(ow.compare({str(transformers.path_of(transformers.NAMES[0]))!r}, repeat=1).speedup > 0)
"""
    assert python(script).strip() == "True"
