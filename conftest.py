import os
import sys
from functools import cache
from pathlib import Path

import pytest

# Tests, and the notebooks' kernels that they start, send nothing anywhere.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
# A first download's progress bar, or its retries without a network, would be a cell's output.
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("HF_HUB_VERBOSITY", "error")


def pytest_configure(config):
    """Lets a bare ``--nbval`` mask what depends on the machine, and use this Python's kernel."""
    option = config.option
    if getattr(option, "nbval", False):
        masks = Path(__file__).parent / "notebooks" / "sanitize.cfg"
        option.nbval_sanitize_with = option.nbval_sanitize_with or str(masks)
        option.nbval_current_env = not option.nbval_kernel_name


@cache
def _minilm():
    from opwright.lab import fetch_minilm

    return fetch_minilm()


def pytest_runtest_setup(item):
    cell = getattr(item, "cell", None)
    if cell and "needs-minilm" in cell.metadata.get("tags", ()) and not _minilm():
        pytest.skip(_minilm().problem)


@pytest.fixture
def without_models(monkeypatch, tmp_path):
    """No model can be downloaded, and none that the user has exported is found."""
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
