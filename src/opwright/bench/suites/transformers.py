"""A transformer beside ONNX Runtime, the file that its optimiser makes of it, and OpenVINO."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opwright.bench.accuracy import Accuracy, excess, tolerances
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest
from opwright.dtypes import Array
from opwright.graph.source import read_source
from opwright.measure.difference import gaps, largest_gap
from opwright.measure.memory import added_memory
from opwright.measure.optional import Unavailable, require, require_openvino
from opwright.measure.stock import ONNXRUNTIME, OURS, Run, open_stock, stock_run
from opwright.measure.timing import Call
from opwright.runtime.session import Session

LEAST_COSINE = 0.9998
_PRECISIONS = {"bfloat16": "bf16", "int8": "int8"}
# The mean cosine distance of pooled tokens from float32's: with a range per row, and with one.
_BY_ROW, _BY_TENSOR = 5e-3, 5e-2
OPTIMISED = f"{ONNXRUNTIME}'s optimised file"


@dataclass(frozen=True, kw_only=True)
class Transformer:
    path: Path
    family: str
    """As ONNX Runtime's optimiser calls it."""
    feeds: dict[str, Array]
    exact: Callable[[], Array]
    """The first output in float64, for the first of the batch."""
    multiply_adds: int = 0
    live: Array | None = None
    """If given, we skip the other tokens, and only these are judged."""
    optimised: bool = False
    """We run the optimised file too."""
    quantised: Path | None = None
    """A file that every runtime takes in the model's place."""
    memory: str | None = None
    """Whether to measure what is "kept" after a run, or its "peak"."""
    least_cosine: float = LEAST_COSINE
    """Of any token to float32's, in a half type. What rounding costs depends on the model."""


@contextmanager
def contest(model: Transformer, dtype: str, settings: Settings) -> Iterator[Contest]:
    precision = "exact" if model.quantised else _PRECISIONS.get(dtype, "exact")
    feeds, notes = model.feeds, []
    with tempfile.TemporaryDirectory() as folder:
        path = (
            _in_float16(model.path, folder) if dtype == "float16" else model.quantised or model.path
        )
        optimised = None if path != model.path else _optimised(model, folder)
        own = optimised if optimised and model.optimised else path
        padding = "keep" if model.live is None else "skip"
        openers: dict[str, Callable[[], Any]] = {
            OURS: partial(_open_ours, own, feeds, settings, precision, padding),
            ONNXRUNTIME: partial(_open_stock, path, feeds, settings),
        }
        session = openers[OURS]()
        calls = {OURS: partial(session.run, None, feeds), ONNXRUNTIME: openers[ONNXRUNTIME]()}
        if optimised:
            calls[OPTIMISED] = _open_stock(optimised, feeds, settings)
        try:
            calls["openvino"] = _open_openvino(path, feeds, settings, precision)
        except Unavailable as reason:
            notes.append(str(reason))
        rounds = any(".bf16." in (row.kernel or "") for row in session.explain())
        if precision == "bf16" and not rounds:
            notes.append(f"precision='bf16' is no faster on {session.isa}, so float32 ran instead")
        if model.live is not None:
            notes.append(f"{model.live.mean():.0%} of the tokens are not padding")
        # Opening is itself the work whose memory counts, so there is nothing to set up.
        setups = {name: partial(partial, opener) for name, opener in openers.items()}
        yield Contest(
            calls=calls,
            peers=(ONNXRUNTIME,),
            judge=partial(_judge, model, dtype, settings),
            shapes=(next(iter(feeds.values())).shape,),
            session=session,
            peer_model=(read_source(path), feeds),
            multiply_adds=model.multiply_adds,
            memory=added_memory(setups, peak=model.memory == "peak") if model.memory else {},
            notes=tuple(notes),
        )


def _in_float16(path: Path, folder: str) -> Path:
    converter = require("onnxruntime.transformers.float16", "lab")
    onnx.save(
        converter.convert_float_to_float16(onnx.load(path)), saved := Path(folder, "half.onnx")
    )
    return saved


def _optimised(model: Transformer, folder: str) -> Path:
    optimizer = require("onnxruntime.transformers.optimizer", "lab")
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # it remarks on each pattern that it does not find
    try:
        result = optimizer.optimize_model(onnx.load(model.path), model.family, opt_level=0)
        result.save_model_to_file(str(saved := Path(folder, "optimised.onnx")))
    finally:
        logging.disable(before)
    return saved


def _open_ours(
    path: Path, feeds: dict[str, Array], settings: Settings, precision: str, padding: str
) -> Session:
    threads, isa, tuning = settings.threads, settings.isa, settings.tuning
    session = Session(path, threads, isa, precision, tuning=tuning, padding=padding)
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


def _judge(
    model: Transformer, dtype: str, settings: Settings, answers: Mapping[str, Any], peer: str | None
) -> Accuracy:
    live = np.ones(answers[OURS][0].shape[:-1], bool) if model.live is None else model.live
    ours, theirs = answers[OURS][0][live], answers[ONNXRUNTIME][0][live]
    remarks = []
    if dtype == "float32":
        rtol, atol = tolerances(dtype, settings)
        tolerance = f"{peer} within rtol={rtol:g}, atol={atol:g}"
        mismatches = excess(
            gaps(ours, theirs), atol + rtol * np.abs(theirs), f"differ from {peer}'s"
        )
    elif dtype == "int8":
        limit = _BY_TENSOR if model.quantised else _BY_ROW
        tolerance = f"pooled tokens within a mean cosine distance of {limit:g} from float32's"
        pair = answers[OURS][0], _open_stock(model.path, model.feeds, settings)()[0]
        distance = 1 - cosines(*((x * live[..., None]).sum(1) for x in pair)).mean()
        remarks.append(f"the mean cosine distance of pooled tokens from float32 is {distance:.1e}")
        mismatches = [] if distance <= limit else [f"{remarks[0]}, over {limit:g}"]
    else:
        least = model.least_cosine
        tolerance = f"every token's cosine to float32 at least {least:g}"
        lowest = lowest_cosine(ours, _open_stock(model.path, model.feeds, settings)()[0][live])
        remarks.append(f"the lowest cosine of a token to float32 is {lowest:.6f}")
        mismatches = [] if lowest >= least else [f"{remarks[0]}, under {least:g}"]
    exact = model.exact()[0][live[0]]
    return Accuracy(
        truth=f"the model in float64, on 1 of {len(live)} sequences",
        errors={
            name: largest_gap(answer[0][0][live[0]], exact) for name, answer in answers.items()
        },
        max_difference=largest_gap(ours, theirs),
        tolerance=tolerance,
        mismatches=tuple(mismatches),
        remarks=tuple(remarks),
    )


def cosines(first: Array, second: Array) -> Array:
    a, b = first.astype("float64"), second.astype("float64")
    return np.asarray(np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b)))


def lowest_cosine(first: Array, second: Array) -> float:
    return float(cosines(first, second).min())
