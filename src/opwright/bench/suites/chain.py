"""A speech encoder's worth of float16 Gemms, whose weights are far too large for any cache."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from opwright import _core
from opwright.bench.accuracy import Accuracy, excess
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest, Workload
from opwright.dtypes import Array, epsilon
from opwright.graph.source import read_source
from opwright.measure.difference import gaps, largest_gap
from opwright.measure.optional import Unavailable
from opwright.measure.small_models import make_model
from opwright.measure.stock import ONNXRUNTIME, OURS, open_stock, stock_run
from opwright.runtime.session import Session

_DEPTH, _ROWS, _WIDTHS = 146, 14, (1024, 4096)
_MEMORY_PER_WEIGHT_BYTE = 8  # the file, our packed copy, and ONNX Runtime's widened ones
_SHIFT = 4099


def workloads() -> Iterator[Workload]:
    yield Workload("gemm", f"chain-{_DEPTH}", "float16", partial(chain_contest, _DEPTH, _WIDTHS))


@contextmanager
def chain_contest(depth: int, widths: tuple[int, int], settings: Settings) -> Iterator[Contest]:
    rng = np.random.default_rng(settings.seed)
    weights = _weights(depth, widths, rng)
    weight_bytes = sum(matrix.nbytes for matrix in weights)
    if (needed := _MEMORY_PER_WEIGHT_BYTE * weight_bytes) > _core.memory_limit():
        raise Unavailable(f"it needs about {needed / 1e9:.0f} GB of memory")
    if weight_bytes > shutil.disk_usage(tempfile.gettempdir()).free:
        raise Unavailable(f"it needs {weight_bytes / 1e9:.1f} GB in the folder for temporary files")
    feeds = {"x0": rng.standard_normal((_ROWS, widths[0])).astype("float16")}
    with tempfile.TemporaryDirectory() as folder:
        path = _save(feeds, weights, Path(folder))
        session = Session(path, settings.threads, settings.isa, tuning=settings.tuning)
        source = read_source(path)
        yield Contest(
            calls={
                OURS: partial(session.run, None, feeds),
                ONNXRUNTIME: stock_run(open_stock(source, settings.threads, session.plan), feeds),
            },
            peers=(ONNXRUNTIME,),
            judge=partial(_judge, feeds["x0"], weights),
            shapes=(feeds["x0"].shape,),
            session=session,
            peer_model=(source, feeds),
            multiply_adds=_ROWS * sum(matrix.size for matrix in weights),
            bytes_moved=weight_bytes,
        )


def _weights(depth: int, widths: tuple[int, int], rng: np.random.Generator) -> list[Array]:
    """Shifted views of one random pool: all different, and quick to make."""
    size = widths[0] * widths[1]
    pool = rng.standard_normal(size + depth * _SHIFT, "float32")
    scaled = [(pool / width**0.5).astype("float16") for width in widths]
    return [scaled[i % 2][i * _SHIFT :][:size].reshape(-1, widths[i % 2]) for i in range(depth)]


def _save(feeds: dict[str, Array], weights: Sequence[Array], folder: Path) -> Path:
    nodes = [
        make_node("Gemm", [f"x{i}", f"w{i}"], [f"x{i + 1}"], transB=1) for i in range(len(weights))
    ]
    model = make_model(nodes, feeds, {}, {nodes[-1].output[0]: weights[0].dtype})
    with (folder / "weights").open("wb") as file:
        for index, matrix in enumerate(weights):
            tensor = model.graph.initializer.add(
                name=f"w{index}",
                data_type=onnx.TensorProto.FLOAT16,
                dims=matrix.shape,
                data_location=onnx.TensorProto.EXTERNAL,
            )
            place = {"location": "weights", "offset": file.tell(), "length": matrix.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(matrix.data)
    path = folder / "chain.onnx"
    path.write_bytes(model.SerializeToString())
    return path


def _judge(
    x: Array, weights: Sequence[Array], answers: Mapping[str, Sequence[Array]], peer: str | None
) -> Accuracy:
    exact = x.astype("float64")
    for matrix in weights:
        exact = exact @ matrix.astype("float64").T
    allowed = len(weights) ** 0.5 * epsilon("float16") * np.abs(exact).max()
    ours = answers[OURS][0]
    return Accuracy(
        truth="the chain in float64, on every value",
        errors={name: largest_gap(answer[0], exact) for name, answer in answers.items()},
        max_difference=largest_gap(ours, answers[ONNXRUNTIME][0]),
        tolerance=f"one independent float16 rounding per layer: within {allowed:.2g} of truth",
        mismatches=tuple(excess(gaps(ours, exact), allowed, "are wrong")),
    )
