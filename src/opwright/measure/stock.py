"""ONNX Runtime as its users have it, under the same policies as a Session."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime as ort

from opwright.dtypes import BFLOAT16
from opwright.graph.host import FATAL_ONLY, ORT_ERRORS, StockSession, plain_message
from opwright.graph.source import Source
from opwright.runtime.interface import array_of

OURS, ONNXRUNTIME = "opwright", "onnxruntime"

Run: TypeAlias = Callable[[], list[Any]]

_OUR_SPIN_MICROSECONDS = 100  # as in ext/runtime/pool.cpp
_BFLOAT16_TENSOR = "tensor(bfloat16)"


class PeerUnavailable(ValueError):
    """The other runtime cannot load or run this model."""


def spinning_like(plan: str) -> dict[str, str]:
    """The entries under which ONNX Runtime's idle threads behave as those of a Session's plan.

    Left alone they spin for so long that they slow whatever is timed next.
    """
    if plan == "direct":
        return {"session.intra_op.spin_duration_us": str(_OUR_SPIN_MICROSECONDS)}
    return {"session.force_spinning_stop": "1"}


def open_stock(
    source: Source, threads: int, plan: str, trace_prefix: str | None = None
) -> ort.InferenceSession:
    """The model untouched and without our library, to be timed beside a Session with that plan."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = FATAL_ONLY
    for key, value in spinning_like(plan).items():
        options.add_session_config_entry(key, value)
    if trace_prefix:
        options.enable_profiling, options.profile_file_prefix = True, trace_prefix
    try:
        return StockSession(
            source.for_onnxruntime, options, ["CPUExecutionProvider"], enable_fallback=0
        )
    except ORT_ERRORS as error:
        message = plain_message(error).removeprefix(f"Load model from {source.path} failed:")
        raise PeerUnavailable(f"ONNX Runtime cannot load the model: {message}") from None


def stock_run(session: ort.InferenceSession, feeds: Mapping[str, Any]) -> Run:
    """A call of the session's own ``run``, which has been tried once."""
    run: Run = partial(session.run, None, feeds)
    try:
        if any(a.type == _BFLOAT16_TENSOR for a in (*session.get_inputs(), *session.get_outputs())):
            values = {name: to_ort_value(array) for name, array in feeds.items()}
            run = partial(_run_on_ort_values, session, values)
        run()
    except ORT_ERRORS as error:
        raise PeerUnavailable(
            f"ONNX Runtime cannot run the model: {plain_message(error)}"
        ) from None
    return run


def _run_on_ort_values(session: ort.InferenceSession, values: dict[str, ort.OrtValue]) -> list[Any]:
    """Plain ``run`` neither takes nor returns bfloat16."""
    return list(map(array_of, session.run_with_ort_values(None, values)))


def to_ort_value(array: Any) -> ort.OrtValue:
    if array.dtype != BFLOAT16:
        return ort.OrtValue.ortvalue_from_numpy(array)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(np.uint16), onnx.TensorProto.BFLOAT16
    )
