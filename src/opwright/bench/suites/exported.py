"""Whisper's encoder and ViT, which PyTorch exports on the first run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from opwright.bench.settings import Settings
from opwright.bench.suites.transformers import Transformer, contest, lowest_cosine
from opwright.bench.workload import Contest, Workload
from opwright.measure.optional import Unavailable, require

# With the family that ONNX Runtime's optimiser takes each for.
_MODELS = {"whisper-tiny-encoder": "bart", "vit-base": "vit"}


def workloads() -> Iterator[Workload]:
    for dtype in ("float32", "bfloat16"):
        yield from (Workload("models", n, dtype, partial(_contest, n, dtype)) for n in _MODELS)


def _contest(name: str, dtype: str, settings: Settings) -> AbstractContextManager[Contest]:
    folder = _exported(name)
    with np.load(folder / "example.npz") as example:
        x, y, rounded = example["x"], example["y"], example["rounded"]
    model = Transformer(
        path=folder / "model.onnx",
        family=_MODELS[name],
        feeds={"x": x},
        exact=lambda: y,
        memory="peak",
        least_cosine=lowest_cosine(rounded, y),
    )
    return contest(model, dtype, settings)


def _exported(name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opwright")
    if not (cache / name).exists():
        require("huggingface_hub", "lab")
        if not all(map(find_spec, ("torch", "transformers"))):
            raise Unavailable("exporting it needs PyTorch (pip install torch transformers)")
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            # In a process of its own, since PyTorch's threads would disturb the timing.
            command = [sys.executable, "-P", "-m", "opwright.bench.export", name, f"{work}/{name}"]
            child = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if child.returncode:
                cause = child.stderr.strip().rpartition("\n")[2]
                raise Unavailable(f"{name} cannot be exported: {cause}")
            Path(work, name).rename(cache / name)
    return cache / name
