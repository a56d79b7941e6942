"""bfloat16 inputs and outputs of a hosted graph, which ONNX Runtime's ``run`` does not take."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from opwright import _core
from opwright.graph import edit
from opwright.registry.values import dtype_name
from opwright.runtime.plan import Run

# Ten times as fast as NumPy's cast.
_NARROW = _core.Node("Convert", {"to": onnx.TensorProto.BFLOAT16}).run
_WIDEN = _core.Node("Convert", {"to": onnx.TensorProto.FLOAT}).run


@dataclass(frozen=True)
class WideEnds:
    """Those that are float32 in the hosted graph, by the user's names."""

    inputs: Collection[str] = ()
    outputs: Mapping[str, str] = field(default_factory=dict)
    """With the name of the float32 value that stands in for each."""


def with_conversions(run: Run, session: ort.InferenceSession, ends: WideEnds) -> Run:
    """It needs the outputs' names, and takes the user's or the session's."""
    fed = (*session.get_inputs(), *session.get_overridable_initializers())
    wrapped = [arg.name for arg in fed if arg.type == "tensor(bfloat16)"]
    widened, stand_ins, narrowed = ends.inputs, ends.outputs, set(ends.outputs.values())
    if not (wrapped or widened or narrowed):
        return run

    # Plain loops: after a large product all of this is out of the cache, and each call shows.
    def converting(names: Any, feeds: dict[str, Any], run_options: Any) -> list[Any]:
        feeds, names = {**feeds}, [*map(stand_ins.get, names, names)]
        for name in widened:
            feeds[name] = _WIDEN((feeds[name],), None, 1)
        for name in wrapped:
            if name in feeds:
                feeds[name] = _as_ort_value(feeds[name])
        results = run(names, feeds, run_options)
        for index, name in enumerate(names):
            if name in narrowed:
                results[index] = _NARROW((results[index],), None, 1)
        return results

    return converting


def _as_ort_value(array: Any) -> ort.OrtValue:
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
        array.view(np.uint16), onnx.TensorProto.BFLOAT16
    )


def widen_inputs(graph: ir.Graph) -> set[str]:
    """Those that are only ever cast to float32, which we do faster than ONNX Runtime does."""
    widened = set()
    for value in graph.inputs:
        if dtype_name(value) != "bfloat16" or value.is_initializer() or value.is_graph_output():
            continue
        casts = value.consumers()
        if casts and all(map(_only_widens, casts)):
            value.type = ir.TensorType(ir.DataType.FLOAT)
            for cast in casts:
                edit.bypass(cast, value)
            widened.add(value.name or "")
    return widened


def _only_widens(node: ir.Node) -> bool:
    return node.op_identifier() == ("", "Cast", "") and dtype_name(node.outputs[0]) == "float32"


def widen_outputs(model: ir.Model) -> dict[str, ir.Value]:
    """All come as float32, and are narrowed afterwards."""
    widened = {}
    for index, value in enumerate(model.graph.outputs):
        if dtype_name(value) == "bfloat16":
            wide = _before_rounding(value) or edit.insert_cast(model, value, ir.DataType.FLOAT)
            model.graph.outputs[index] = widened[value.name or ""] = wide
            edit.prune(edit.release(value))
    return widened


def _before_rounding(value: ir.Value) -> ir.Value | None:
    """The float32 result that a Cast rounds to this value. Narrowing it ourselves rounds alike."""
    cast = value.producer()
    source = cast.inputs[0] if cast and cast.op_identifier() == ("", "Cast", "") else None
    private = source is not None and source.producer() and not source.is_graph_output()
    return source if private and dtype_name(source) == "float32" else None
