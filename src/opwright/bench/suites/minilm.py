"""A real sentence encoder in float32, in float16, and with bfloat16 matrix products."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from opwright.bench.accuracy import Accuracy, excess, tolerances
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest, Workload
from opwright.domains.standard.gelu.reference import erfc
from opwright.dtypes import Array
from opwright.graph.source import read_source
from opwright.measure.difference import gaps, largest_gap
from opwright.measure.feeds import make_feeds
from opwright.measure.memory import added_memory
from opwright.measure.minilm import download
from opwright.measure.optional import Unavailable, require, require_openvino
from opwright.measure.stock import ONNXRUNTIME, OURS, Run, open_stock, stock_run
from opwright.measure.timing import Call
from opwright.runtime.session import Session

LEAST_COSINE = 0.9998
_BATCHES = ((1, 16), (8, 128))


def workloads() -> Iterator[Workload]:
    for dtype in ("float32", "float16", "bfloat16"):
        for batch, tokens in _BATCHES:
            contest = partial(_contest, dtype, batch, tokens)
            yield Workload("models", f"minilm-{batch}x{tokens}", dtype, contest)


@contextmanager
def _contest(dtype: str, batch: int, tokens: int, settings: Settings) -> Iterator[Contest]:
    original = path = download()
    model = read_source(original).parse()
    feeds = _feeds(model, batch, tokens, settings.seed)
    precision = "bf16" if dtype == "bfloat16" else "exact"
    with tempfile.TemporaryDirectory() as folder:
        if dtype == "float16":
            converter = require("onnxruntime.transformers.float16", "lab")
            path = Path(folder, "float16.onnx")
            onnx.save(converter.convert_float_to_float16(onnx.load(original)), path)
        openers: dict[str, Callable[[], Any]] = {
            OURS: partial(_open_ours, path, feeds, settings, precision),
            ONNXRUNTIME: partial(_open_stock, path, feeds, settings),
        }
        session = openers[OURS]()
        calls = {OURS: partial(session.run, None, feeds), ONNXRUNTIME: openers[ONNXRUNTIME]()}
        notes = []
        try:
            calls["openvino"] = _open_openvino(path, feeds, settings, precision)
        except Unavailable as reason:
            notes.append(str(reason))
        rounds = any(".bf16." in (row.kernel or "") for row in session.explain())
        if precision == "bf16" and not rounds:
            notes.append(f"precision='bf16' is no faster on {session.isa}, so float32 ran instead")
        # Opening is itself the work whose memory counts, so there is nothing to set up.
        setups = {name: partial(partial, opener) for name, opener in openers.items()}
        yield Contest(
            calls=calls,
            peers=(ONNXRUNTIME,),
            judge=partial(_judge, original, feeds, dtype, settings),
            shapes=((batch, tokens),),
            session=session,
            peer_model=(read_source(path), feeds),
            multiply_adds=batch * tokens * _layer_weights(model),
            memory=added_memory(setups, peak=False) if batch == 1 else {},
            notes=tuple(notes),
        )


def _feeds(model: onnx.ModelProto, batch: int, tokens: int, seed: int) -> dict[str, Array]:
    return make_feeds(model, {"batch_size": batch, "sequence_length": tokens}, seed)[0]


def _open_ours(path: Path, feeds: dict[str, Array], settings: Settings, precision: str) -> Session:
    session = Session(path, settings.threads, settings.isa, precision, tuning=settings.tuning)
    session.run(None, feeds)
    return session


def _open_stock(path: Path, feeds: dict[str, Array], settings: Settings) -> Run:
    return stock_run(open_stock(read_source(path), settings.threads, "hosted"), feeds)


def _open_openvino(path: Path, feeds: dict[str, Array], settings: Settings, precision: str) -> Call:
    core = require_openvino().Core()
    in_hardware = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": settings.threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" and in_hardware else "f32",
        "ENABLE_CPU_PINNING": False,
    }
    try:
        request = core.compile_model(str(path), "CPU", options).create_infer_request()
    except RuntimeError:
        raise Unavailable("OpenVINO cannot load this model") from None
    return partial(request.infer, feeds)


def _layer_weights(model: onnx.ModelProto) -> int:
    """The multiply-adds per token, leaving out those of attention itself."""
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in model.graph.initializer}
    return sum(sizes.get(n.input[1], 0) for n in model.graph.node if n.op_type == "MatMul")


def _judge(
    original: Path,
    feeds: dict[str, Array],
    dtype: str,
    settings: Settings,
    answers: Mapping[str, Any],
    peer: str | None,
) -> Accuracy:
    ours, theirs = answers[OURS][0], answers[ONNXRUNTIME][0]
    remarks = []
    if dtype == "float32":
        rtol, atol = tolerances(dtype, settings)
        tolerance = f"{peer} within rtol={rtol:g}, atol={atol:g}"
        mismatches = excess(
            gaps(ours, theirs), atol + rtol * np.abs(theirs), f"differ from {peer}'s"
        )
    else:
        tolerance = f"every token's cosine to float32 at least {LEAST_COSINE}"
        lowest = lowest_cosine(ours, _open_stock(original, feeds, settings)()[0])
        remarks.append(f"the lowest cosine of a token to float32 is {lowest:.6f}")
        mismatches = [] if lowest >= LEAST_COSINE else [f"{remarks[0]}, under {LEAST_COSINE}"]
    exact = _first_in_float64(original, *ours.shape[:2], settings.seed)
    return Accuracy(
        truth=f"the model in float64, on 1 of {len(ours)} sequences",
        errors={name: largest_gap(answer[0][:1], exact) for name, answer in answers.items()},
        max_difference=largest_gap(ours, theirs),
        tolerance=tolerance,
        mismatches=tuple(mismatches),
        remarks=tuple(remarks),
    )


def lowest_cosine(first: Array, second: Array) -> float:
    a, b = first.astype("float64"), second.astype("float64")
    return float((np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))).min())


class Erf(OpRun):
    """In place of onnx's own, which is only as accurate as float32."""

    def _run(self, x: Array) -> tuple[Array]:
        return (1 - erfc(x),)


@lru_cache(len(_BATCHES))
def _first_in_float64(path: Path, batch: int, tokens: int, seed: int) -> Array:
    model = read_source(path).parse()
    feeds = {name: array[:1] for name, array in _feeds(model, batch, tokens, seed).items()}
    single, double = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == single:
            wide = numpy_helper.to_array(tensor).astype("float64")
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == single:
            attribute.i = double
    outputs: Any = ReferenceEvaluator(model, new_ops=[Erf]).run(None, feeds)
    return np.asarray(outputs[0])
