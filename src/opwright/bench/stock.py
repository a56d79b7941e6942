"""ONNX Runtime as its users have it, under the same policies as a Session."""

import ctypes
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime as ort

from opwright.dtypes import BFLOAT16
from opwright.graph.source import Source
from opwright.runtime.hosted import ORT_ERRORS, HostedPlan, plain_message
from opwright.runtime.plan import Settings

OURS, ONNXRUNTIME = "opwright", "onnxruntime"

Run: TypeAlias = Callable[[], list[Any]]

_BFLOAT16_TENSOR = "tensor(bfloat16)"


class PeerUnavailable(ValueError):
    """The other runtime cannot load or run this model."""


def open_stock(
    source: Source, threads: int, configure: Callable[[ort.SessionOptions], None] | None = None
) -> ort.InferenceSession:
    """The model untouched and without our library, opened with the options that a Session uses."""
    try:
        return HostedPlan(
            source.data, Settings(source.label, source.path, threads, {}, configure)
        ).session
    except ValueError as error:
        raise PeerUnavailable(str(error).replace(source.label, "the model")) from None


def stock_run(session: ort.InferenceSession, feeds: Mapping[str, Any]) -> Run:
    """A call of the session's own ``run``, which has been tried once."""
    run: Run = partial(session.run, None, feeds)
    try:
        if any(a.type == _BFLOAT16_TENSOR for a in (*session.get_inputs(), *session.get_outputs())):
            values = {name: _to_ort_value(array) for name, array in feeds.items()}
            run = partial(_run_on_ort_values, session, values)
        run()
    except ORT_ERRORS as error:
        raise PeerUnavailable(
            f"ONNX Runtime cannot run the model: {plain_message(error)}"
        ) from None
    return run


def _run_on_ort_values(session: ort.InferenceSession, values: dict[str, ort.OrtValue]) -> list[Any]:
    """Plain ``run`` neither takes nor returns bfloat16."""
    return [_to_array(value) for value in session.run_with_ort_values(None, values)]


def _to_ort_value(array: Any) -> ort.OrtValue:
    if array.dtype != BFLOAT16:
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(np.uint16), onnx.TensorProto.BFLOAT16
    )


def _to_array(value: ort.OrtValue) -> Any:
    if value.data_type() != _BFLOAT16_TENSOR:
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return np.frombuffer(content, BFLOAT16).reshape(value.shape())
