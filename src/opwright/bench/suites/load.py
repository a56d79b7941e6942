"""Opening a model's file and running one short input: its time, and its peak of memory."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.helper import make_node

from opwright.bench.accuracy import Accuracy, excess, tolerances
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest, Workload
from opwright.dtypes import Array
from opwright.graph.source import read_source
from opwright.measure.difference import gaps, largest_gap
from opwright.measure.feeds import make_feeds
from opwright.measure.memory import added_memory
from opwright.measure.minilm import download
from opwright.measure.optional import Unavailable, require
from opwright.measure.small_models import make_model
from opwright.measure.stock import ONNXRUNTIME, OURS, open_stock
from opwright.runtime.session import Session

Maker: TypeAlias = Callable[[Path, int], Path]
"""Takes a folder to write in and a seed, and returns the model's file."""

_TREES, _TOKENS = 100, 16
_BLOCKS, _WIDTH, _VOCABULARY = 12, 1024, 24_000  # 501 MB


def workloads() -> Iterator[Workload]:
    makers: dict[str, Maker] = {
        "minilm": lambda folder, seed: download(),
        "one-file-500mb": partial(save_blocks, _BLOCKS, _WIDTH, _VOCABULARY),
        f"forest-{_TREES}": partial(save_forest, _TREES),
    }
    for case, maker in makers.items():
        yield Workload("load", case, "float32", partial(load_contest, maker))


def save_blocks(blocks: int, width: int, vocabulary: int, folder: Path, seed: int) -> Path:
    """An embedding table, which stays with ONNX Runtime, and feed-forward blocks, which do not."""
    # The file, a Session's private copy, and what ONNX Runtime is handed.
    needed = 3 * 4 * width * (vocabulary + 8 * width * blocks)
    if needed > shutil.disk_usage(folder).free:
        raise Unavailable(f"it needs {needed / 1e9:.1f} GB in the folder for temporary files")
    rng = np.random.default_rng(seed)

    def matrix(rows: int, columns: int) -> Array:
        return rng.standard_normal((rows, columns), "float32") / np.float32(rows**0.5)

    weights = {"table": rng.standard_normal((vocabulary, width), "float32")}
    nodes = [make_node("Gather", ["table", "tokens"], ["x0"])]
    for i in range(blocks):
        weights |= {f"up{i}": matrix(width, 4 * width), f"down{i}": matrix(4 * width, width)}
        nodes += [
            make_node("MatMul", [f"x{i}", f"up{i}"], [f"wide{i}"]),
            make_node("Gelu", [f"wide{i}"], [f"active{i}"]),
            make_node("MatMul", [f"active{i}", f"down{i}"], [f"step{i}"]),
            make_node("Add", [f"x{i}", f"step{i}"], [f"sum{i}"]),
            make_node("Tanh", [f"sum{i}"], [f"x{i + 1}"]),
        ]
    feeds, outputs = {"tokens": np.zeros(1, "int64")}, {f"x{blocks}": np.dtype("float32")}
    onnx.save(make_model(nodes, feeds, weights, outputs), path := folder / "blocks.onnx")
    return path


def save_forest(trees: int, folder: Path, seed: int) -> Path:
    images, labels = require("sklearn.datasets", "lab").load_digits(return_X_y=True)
    forest = require("sklearn.ensemble", "lab").RandomForestClassifier(trees, random_state=seed)
    model = require("skl2onnx", "lab").to_onnx(forest.fit(images, labels), np.float32(images[:1]))
    onnx.save(model, path := folder / "forest.onnx")
    return path


@contextmanager
def load_contest(make: Maker, settings: Settings) -> Iterator[Contest]:
    with tempfile.TemporaryDirectory() as folder:
        path = make(Path(folder), settings.seed)
        outline = read_source(path).outline()
        sizes = make_feeds(outline)[1]
        dims = {name: _TOKENS if "length" in name else 1 for name in sizes}
        feeds = make_feeds(outline, dims, settings.seed)[0]
        calls = {
            OURS: partial(_with_ours, path, feeds, settings),
            ONNXRUNTIME: partial(_with_stock, path, feeds, settings),
        }
        yield Contest(
            calls=dict(calls),
            peers=(ONNXRUNTIME,),
            judge=partial(_judge, settings),
            shapes=tuple(array.shape for array in feeds.values()),
            gated=False,  # the report has limits of its own for these
            # Opening is itself the work whose memory counts, so there is nothing to set up.
            memory=added_memory({n: partial(partial, c) for n, c in calls.items()}, peak=True),
        )


def _with_ours(path: Path, feeds: Mapping[str, Array], settings: Settings) -> Any:
    session = Session(path, settings.threads, settings.isa, tuning=settings.tuning)
    return session.run(None, feeds)[0]


def _with_stock(path: Path, feeds: Mapping[str, Array], settings: Settings) -> Any:
    return open_stock(read_source(path), settings.threads, "hosted").run(None, feeds)[0]


def _judge(settings: Settings, answers: Mapping[str, Array], peer: str | None) -> Accuracy:
    ours, theirs = (answers[name].astype("float64") for name in (OURS, ONNXRUNTIME))
    rtol, atol = tolerances("float32", settings)
    allowed = atol + rtol * np.abs(theirs)
    return Accuracy(
        truth="none: the other suites hold the answers to float64",
        errors={},
        max_difference=largest_gap(ours, theirs),
        tolerance=f"{peer} within rtol={rtol:g}, atol={atol:g}",
        mismatches=tuple(excess(gaps(ours, theirs), allowed, f"differ from {peer}'s")),
    )
