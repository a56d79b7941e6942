"""Runs a graph one node at a time, so that every value can be seen and none is held for long."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx import helper, numpy_helper

from opwright.dtypes import BFLOAT16, Array
from opwright.graph import protos
from opwright.graph.host import FATAL_ONLY, ORT_ERRORS, open_session, plain_message
from opwright.machine import library_path
from opwright.measure.stock import to_ort_value
from opwright.registry.backends import DOMAIN
from opwright.registry.values import node_label
from opwright.rewrite.constants import constant_tensor
from opwright.runtime.interface import array_of
from opwright.runtime.staged import own_reads

_FAILURES: tuple[type[Exception], ...] = (*ORT_ERRORS, ValueError)


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (value.dtype.kind == "f" or value.dtype == BFLOAT16)


class Values:
    """What a graph has computed and will still read. Weights are read afresh for each node."""

    def __init__(self, graph: ir.Graph, feeds: Mapping[str, Any]) -> None:
        self.held = {v: feeds[v.name] for v in graph.inputs if v.name and v.name in feeds}
        self._readers = Counter(value for node in graph for value in set(own_reads(node)))
        self._readers.update(graph.outputs)

    def get(self, value: ir.Value) -> Any:
        if value in self.held:
            return self.held[value]
        tensor = value.const_value or constant_tensor(value)
        if tensor is None:
            return None  # an optional input that was not fed
        array = tensor.numpy()
        return (
            np.char.decode(array.astype(bytes)).astype(object)
            if tensor.dtype == ir.DataType.STRING
            else array
        )

    def read_by(self, node: ir.Node) -> dict[ir.Value, Any]:
        return {value: self.get(value) for value in own_reads(node)}

    def finish(self, node: ir.Node, results: Sequence[Any]) -> None:
        self.held.update(
            (v, r) for v, r in zip(node.outputs, results, strict=False) if self._readers[v]
        )
        for value in set(own_reads(node)):
            self._readers[value] -= 1
            if not self._readers[value]:
                self.held.pop(value, None)


class HostedSteps:
    """ONNX Runtime's kernel for one node. Nodes that are alike share a session."""

    def __init__(self, model: ir.Model, threads: int) -> None:
        self._opsets = [helper.make_opsetid(*item) for item in model.opset_imports.items()]
        self._ir_version, self._threads = model.ir_version, threads
        self._sessions: dict[bytes, ort.InferenceSession | str] = {}

    def run(
        self,
        node: ir.Node,
        given: Mapping[ir.Value, Any],
        adjust: Callable[[onnx.NodeProto], None] | None = None,
    ) -> list[Any]:
        """Raises ValueError if it has no kernel for these types, or the kernel fails."""
        proto = ir.serde.serialize_node(node)
        proto.ClearField("name")
        proto.ClearField("metadata_props")
        nested = any(attribute.HasField("g") for attribute in proto.attribute)
        names = {v: v.name or "" if nested else f"in{i}" for i, v in enumerate(given)}
        proto.input[:] = [
            names[v] if v is not None and given[v] is not None else "" for v in node.inputs
        ]
        if not nested:
            proto.output[:] = [name and f"out{i}" for i, name in enumerate(proto.output)]
        if adjust:
            adjust(proto)
        graph, feeds = helper.make_graph([proto], "step", [], []), {}
        for value, content in given.items():
            # Kernels outside the standard may compute otherwise with a constant.
            if node.domain == "com.microsoft" and constant_tensor(value) is not None:
                graph.initializer.append(numpy_helper.from_array(content, names[value]))
            elif content is not None:
                graph.input.add(name=names[value], type=_type_of(content, value, nested))
                feeds[names[value]] = content
        wanted = [name for name in proto.output if name]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
        try:
            results = iter(_run(self._session(graph, nested), feeds))
        except _FAILURES as error:
            raise ValueError(f"{node_label(node)} fails: {plain_message(error)}") from None
        return [next(results) if name else None for name in proto.output]

    def _session(self, graph: onnx.GraphProto, nested: bool) -> ort.InferenceSession:
        model = helper.make_model(graph, opset_imports=self._opsets, ir_version=self._ir_version)
        protos.restore_maps(model)
        data = model.SerializeToString()
        found = self._sessions.get(data)
        if found is None:
            options = ort.SessionOptions()
            # Only the costly operators get threads, since each session has its own.
            costly = nested or any(
                word in graph.node[0].op_type for word in ("Conv", "Gemm", "MatMul")
            )
            options.intra_op_num_threads = self._threads if costly else 1
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.log_severity_level, options.enable_cpu_mem_arena = FATAL_ONLY, False
            if nested and any(opset.domain == DOMAIN for opset in self._opsets):
                options.register_custom_ops_library(library_path())
            try:
                found = open_session(data, options, "it")
            except ValueError as error:
                found = str(error)
            if not nested and not graph.initializer:
                self._sessions[data] = found
        if isinstance(found, str):
            raise ValueError(found)
        return found


def _type_of(content: Any, value: ir.Value, ranked: bool) -> onnx.TypeProto:
    def tensor(array: Array, shape: Any = None) -> onnx.TypeProto:
        dtype = array.dtype if array.dtype.kind not in "SU" else np.dtype(object)
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)

    if isinstance(content, np.ndarray) and not isinstance(value.type, ir.OptionalType):
        return tensor(content, [None] * content.ndim if ranked else None)
    if isinstance(content, list) and content and isinstance(content[0], np.ndarray):
        return helper.make_sequence_type_proto(tensor(content[0]))
    return ir.serde.serialize_value(value).type


def _run(session: ort.InferenceSession, feeds: dict[str, Any]) -> list[Any]:
    if all(a.type != "tensor(bfloat16)" for a in (*session.get_inputs(), *session.get_outputs())):
        return list(session.run(None, feeds))
    values = {name: to_ort_value(np.asarray(array, order="C")) for name, array in feeds.items()}
    return [np.array(array_of(result)) for result in session.run_with_ort_values(None, values)]
