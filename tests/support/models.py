"""Small models for tests, written in ONNX's text syntax."""

from contextlib import contextmanager

import onnx
import onnxruntime as ort
from onnx import numpy_helper

import opwright as ow

ONNX_TYPES = {"float32": "float", "float64": "double", "float16": "float16", "bfloat16": "bfloat16"}


def parse(graph, opset=20, functions="", **initializers):
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> {graph} {functions}"
    )
    model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in initializers.items())
    return model


def stock_session(model, library=False, optimise=True):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if library:
        options.register_custom_ops_library(ow.library_path())
    if not optimise:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


@contextmanager
def kernels_run():
    """Yields a dict that, after the block, counts the kernel calls made in it."""
    calls, before = {}, ow.kernel_usage()
    yield calls
    calls.update(ow.kernel_usage() - before)
