"""Opens sessions of ONNX Runtime, and asks it what only it knows."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

ORT_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    UnicodeDecodeError,  # its message quotes a name that is not UTF-8
    *(
        error
        for error in vars(ort_state).values()
        if isinstance(error, type) and issubclass(error, Exception)
    ),
)
CPU = "CPUExecutionProvider"
FATAL_ONLY = 4  # its errors reach the user as exceptions, so the log would only repeat them


def plain_message(error: Exception) -> str:
    """ONNX Runtime's message on one line, without its status code and C++ source position."""
    if isinstance(error, UnicodeDecodeError):
        text = error.object.decode(errors="backslashreplace")
    else:
        text = str(error)
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    text = re.sub(r"\S+\.(cc|h):\d+ .*?\)( const)? (?=[A-Z\[a-z])", "", text)
    return " ".join(text.split())


class StockSession(ort.InferenceSession):  # type: ignore[misc]
    """ONNX Runtime's own, even while `patch_onnxruntime` is in force."""

    __init__ = ort.InferenceSession.__init__


def open_session(
    model: bytes | Path, options: ort.SessionOptions | None, label: str, **arguments: Any
) -> ort.InferenceSession:
    """``arguments`` are those of ONNX Runtime's constructor."""
    try:
        return StockSession(
            model, options, **{"providers": [CPU], "enable_fallback": 0, **arguments}
        )
    except ORT_ERRORS as error:
        message = plain_message(error)
        if re.search(r"under development|Unsupported model IR version", message):
            message = (
                f"it is newer than ONNX Runtime {ort.__version__} supports; export it with an "
                f"older opset, or upgrade onnxruntime ({message})"
            )
        raise ValueError(f"ONNX Runtime cannot load {label}: {message}") from None


def open_plain(model: bytes, label: str = "the model") -> ort.InferenceSession:
    """With no optimiser, no threads and no arena."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.disable_prepacking", "1")
    return open_session(model, options, label)


def interface_of(model: bytes, label: str) -> onnx.ModelProto:
    """A model with the same inputs and outputs, and no nodes."""
    session = open_plain(model, label)
    optional = session.get_overridable_initializers()
    inputs = [_value_info(arg) for arg in (*session.get_inputs(), *optional)]
    outputs = list(map(_value_info, session.get_outputs()))
    defaults = [onnx.TensorProto(name=arg.name) for arg in optional]
    name = session.get_modelmeta().graph_name
    return helper.make_model(helper.make_graph([], name, inputs, outputs, defaults))


@lru_cache(maxsize=256)
def output_types(model: bytes) -> Sequence[onnx.TypeProto] | None:
    """What ONNX Runtime infers for a small model's outputs; None if it cannot load the model."""
    try:
        return [_value_info(arg).type for arg in open_plain(model).get_outputs()]
    except ValueError:
        return None


def _value_info(arg: Any) -> onnx.ValueInfoProto:
    # It lists no dimensions for a scalar and for an unknown rank alike.
    return helper.make_value_info(arg.name, _type(arg.type, arg.shape or None))


def _type(spelling: str, shape: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    def element(name: str) -> int:
        return int(onnx.TensorProto.DataType.Value(name.upper()))

    kind, _, inner = spelling.removesuffix(")").partition("(")
    if kind == "seq":
        return helper.make_sequence_type_proto(_type(inner))
    if kind == "optional":
        return helper.make_optional_type_proto(_type(inner))
    if kind == "map":
        key, _, value = inner.partition(",")
        return helper.make_map_type_proto(element(key), _type(value))
    if kind == "sparse_tensor":
        return helper.make_sparse_tensor_type_proto(element(inner), shape)
    return helper.make_tensor_type_proto(element(inner), shape)


def newest_opset() -> int:
    """The last that the installed ONNX Runtime loads, which may be behind onnx's."""
    return next(filter(loads_opset, range(onnx.defs.onnx_opset_version(), 0, -1)))


def ir_version_for(opset: int) -> int:
    needed = helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
    return max(needed, 4)  # before 4, initializers had to be inputs


@cache
def loads_opset(opset: int) -> bool:
    try:
        probe = onnx.parser.parse_model(
            f'<ir_version: {ir_version_for(opset)}, opset_import: ["" : {opset}]>'
            "probe (float[1] x) => (float[1] y) { y = Neg(x) }"
        )
        open_plain(probe.SerializeToString())
    except ValueError:
        return False
    return True
