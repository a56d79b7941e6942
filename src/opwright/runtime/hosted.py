"""The plan in which ONNX Runtime hosts the graph, and our nodes run inside it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from opwright import _core
from opwright.dtypes import BFLOAT16
from opwright.graph import edit
from opwright.graph.load import fix_names, serialize
from opwright.machine import library_path
from opwright.registry.backends import DOMAIN
from opwright.registry.values import dtype_name
from opwright.runtime.plan import Settings, prepare

ORT_ERRORS: tuple[type[Exception], ...] = (
    RuntimeError,
    *(
        error
        for error in vars(ort_state).values()
        if isinstance(error, type) and issubclass(error, Exception)
    ),
)
_FATAL_ONLY = 4  # its errors reach the user as exceptions, so the log would only repeat them


def plain_message(error: Exception) -> str:
    """ONNX Runtime's message on one line, without its status code and C++ source position."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    text = re.sub(r"\S+\.(cc|h):\d+ .*?\)( const)? (?=[A-Z\[a-z])", "", text)
    return " ".join(text.split())


def _open(model: bytes, settings: Settings, with_library: bool) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = _FATAL_ONLY
    # Threads spin between the nodes of a run, but not between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if settings.weights_folder:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(settings.weights_folder)
        )
    if with_library:
        options.register_custom_ops_library(library_path())
    if settings.configure:
        settings.configure(options)
    try:
        session = ort.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], enable_fallback=0
        )
    except ORT_ERRORS as error:
        message = plain_message(error)
        if re.search(r"under development|Unsupported model IR version", message):
            message = (
                f"it is newer than ONNX Runtime {ort.__version__} supports; export it with an "
                f"older opset, or upgrade onnxruntime ({message})"
            )
        raise ValueError(f"ONNX Runtime cannot load {settings.label}: {message}") from None
    session._model_bytes = None  # kept only to change providers, at the cost of all the weights
    return session


class HostedPlan:
    def __init__(
        self,
        model: bytes,
        settings: Settings,
        handles: Sequence[_core.PreparedHandle] = (),
        widened_outputs: Mapping[str, str] | None = None,
    ) -> None:
        self.session = _open(model, settings, with_library=bool(handles))
        self._handles = handles
        self._outputs = [arg.name for arg in self.session.get_outputs()]
        self._stand_ins = widened_outputs or {}
        self._widened = set(self._stand_ins.values())
        fed = (*self.session.get_inputs(), *self.session.get_overridable_initializers())
        self._bfloat16_inputs = {arg.name for arg in fed if arg.type == "tensor(bfloat16)"}

    def run(self, names: list[str] | None, feeds: dict[str, Any], run_options: Any) -> list[Any]:
        names = self._outputs if names is None else [self._stand_ins.get(n, n) for n in names]
        if self._bfloat16_inputs:
            feeds = {
                n: _ort_bfloat16(v) if n in self._bfloat16_inputs else v for n, v in feeds.items()
            }
        try:
            results: list[Any] = self.session.run(names, feeds, run_options)
        except (ort_state.InvalidArgument, ort_state.Fail, ort_state.RuntimeException) as error:
            raise ValueError(plain_message(error)) from None
        if self._widened:
            return [
                result.astype(BFLOAT16) if name in self._widened else result
                for name, result in zip(names, results, strict=True)
            ]
        return results


def _ort_bfloat16(array: Any) -> ort.OrtValue:
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(np.uint16), onnx.TensorProto.BFLOAT16
    )


def hosted_plan(model: ir.Model, settings: Settings) -> HostedPlan:
    handles = [
        _hand_over(node, settings)
        for node in list(model.graph.all_nodes())
        if node.domain == DOMAIN
    ]
    widened = _widen_bfloat16_outputs(model)
    fix_names(model)
    stand_ins = {name: value.name or "" for name, value in widened.items()}
    return HostedPlan(serialize(model).SerializeToString(), settings, handles, stand_ins)


def _hand_over(node: ir.Node, settings: Settings) -> _core.PreparedHandle:
    """Pack a node's weights here, and take them out of the graph, so that they are held once."""
    native, absorbed = prepare(node, settings)
    for index in absorbed:
        value = node.inputs[index]
        assert value is not None
        node.replace_input_with(index, node.inputs[0])  # a stand-in that is never read
        edit.prune(edit.release(value))
    handle = _core.PreparedHandle(native, settings.threads)
    node.attributes["prepared"] = ir.AttrInt64("prepared", handle.id)
    node.op_type = _core.hosted_name(node.op_type)
    return handle


def _widen_bfloat16_outputs(model: ir.Model) -> dict[str, ir.Value]:
    """``run`` cannot return bfloat16, so those outputs come as float32 and are narrowed here."""
    widened = {}
    for index, value in enumerate(model.graph.outputs):
        if dtype_name(value) == "bfloat16":
            wide = _before_rounding(value) or edit.insert_cast(model, value, ir.DataType.FLOAT)
            model.graph.outputs[index] = widened[value.name or ""] = wide
            edit.prune(edit.release(value))
    return widened


def _before_rounding(value: ir.Value) -> ir.Value | None:
    """The float32 result that a Cast rounds to this value. Narrowing it here rounds alike."""
    cast = value.producer()
    source = cast.inputs[0] if cast and cast.op_identifier() == ("", "Cast", "") else None
    private = source is not None and source.producer() and not source.is_graph_output()
    return source if private and dtype_name(source) == "float32" else None
