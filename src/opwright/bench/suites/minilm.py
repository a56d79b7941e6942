"""A real sentence encoder in each precision, and its int8 file."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from opwright.bench.settings import Settings
from opwright.bench.suites.transformers import Transformer, contest
from opwright.bench.workload import Contest, Workload
from opwright.domains.standard.gelu.reference import erfc
from opwright.dtypes import Array
from opwright.graph.source import read_source
from opwright.measure.feeds import make_feeds
from opwright.measure.minilm import INT8_FILE, download, sentence_feeds

_BATCHES = {"1x16": (1, 16), "8x128": (8, 128), "1x512": (1, 512), "optimised-8x128": (8, 128)}
_SENTENCES = "sentences"


def workloads() -> Iterator[Workload]:
    for dtype in ("float32", "float16", "bfloat16"):
        for name in (*_BATCHES, _SENTENCES):
            if dtype == "float32" or not name.startswith("optimised"):
                yield Workload("models", f"minilm-{name}", dtype, partial(_contest, name, dtype))
    for name in ("1x16", "8x128", _SENTENCES):
        yield Workload("models", f"minilm-{name}", "int8", partial(_contest, name, "int8"))
        yield Workload(
            "models", f"minilm-file-{name}", "int8", partial(_contest, name, "int8", file=True)
        )


def _contest(
    name: str, dtype: str, settings: Settings, *, file: bool = False
) -> AbstractContextManager[Contest]:
    path = download()
    feeds = _feeds(path, name, settings.seed)
    live = feeds["attention_mask"] == 1
    model = Transformer(
        path=path,
        family="bert",
        feeds=feeds,
        exact=partial(_first_in_float64, path, name, settings.seed),
        multiply_adds=int(live.sum()) * _layer_weights(read_source(path).outline()),
        live=live if name == _SENTENCES else None,
        optimised=name.startswith("optimised"),
        quantised=download(INT8_FILE) if file else None,
        memory="kept" if name == "1x16" else None,
    )
    return contest(model, dtype, settings)


def _feeds(path: Path, name: str, seed: int) -> dict[str, Array]:
    if name == _SENTENCES:
        return sentence_feeds()
    dims = dict(zip(("batch_size", "sequence_length"), _BATCHES[name], strict=True))
    return make_feeds(read_source(path).outline(), dims, seed)[0]


def _layer_weights(model: onnx.ModelProto) -> int:
    """The multiply-adds per token, leaving out those of attention itself."""
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in model.graph.initializer}
    return sum(sizes.get(n.input[1], 0) for n in model.graph.node if n.op_type == "MatMul")


class Erf(OpRun):
    """In place of onnx's own, which is only as accurate as float32."""

    def _run(self, x: Array) -> tuple[Array]:
        return (1 - erfc(x),)


@cache
def _first_in_float64(path: Path, name: str, seed: int) -> Array:
    model = read_source(path).parse()
    feeds = {key: array[:1] for key, array in _feeds(path, name, seed).items()}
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
