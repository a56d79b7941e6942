"""A caller's own SessionOptions and providers, which must be honoured and left as they are.

Options can be neither copied nor listed. But a session hands out a copy of its own, with all but
the custom operators, and a session on a small model shows which initializers they replace.
"""

import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx
import onnxruntime as ort
from onnx import helper

from opwright import _core
from opwright.graph.host import CPU, FATAL_ONLY, ORT_ERRORS, open_session
from opwright.graph.protos import subgraphs
from opwright.graph.source import Source
from opwright.registry import store
from opwright.runtime.host_options import Host
from opwright.runtime.metadata import trivial_model

_NO_OPTIMISER = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
_QUIET = {"enable_profiling": False, "log_severity_level": FATAL_ONLY}
_ITS_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.", "org.pytorch.aten")
_PLAIN_TYPES = {*range(1, 14), onnx.TensorProto.BFLOAT16} - {onnx.TensorProto.STRING}
_borrowing = threading.Lock()


@dataclass(frozen=True)
class Given:
    options: ort.SessionOptions | None
    arguments: Mapping[str, Any]
    """The others of ONNX Runtime's constructor."""
    passed_over: tuple[str, ...] = ()
    """Providers that may come before the CPU's."""

    def __post_init__(self) -> None:
        if not isinstance(self.options, ort.SessionOptions | None):
            raise TypeError(f"sess_options must be SessionOptions, not {self.options!r}")

    @property
    def threads(self) -> int:
        own: int = self.options.intra_op_num_threads if self.options else 0
        return own if own > 0 else _core.default_threads()

    @property
    def other_provider(self) -> str | None:
        """A reason, if the first that is available is not the CPU's."""
        listed = self.arguments.get("providers") or ()
        names = (entry[0] if isinstance(entry, tuple) else entry for entry in listed)
        available = set(ort.get_available_providers()) - set(self.passed_over)
        first = next((name for name in names if name in available), CPU)
        return None if first == CPU else f"{first} comes before the CPU's provider"

    def host_for(self, source: Source) -> Host:
        if source.is_ort_format:
            return Host(self.options, {}, "it is in ONNX Runtime's own format", self.arguments)
        proto = source.sketch()[0]
        if reason := self.other_provider or self._objection(proto):
            return Host(self.options, {}, reason, self.arguments)
        if self.options is None:
            return Host(ort.SessionOptions(), arguments=self.arguments)
        try:
            return Host(self.copy(), self._replaced(proto), arguments=self.arguments)
        except ValueError:
            reason = "its options hold for this model alone, as those with external initializers do"
            return Host(self.options, {}, reason, self.arguments)

    def _objection(self, proto: onnx.ModelProto) -> str | None:
        from_model = self.arguments.get(
            "read_config_from_model", os.environ.get("ORT_LOAD_CONFIG_FROM_MODEL")
        )
        if from_model in (1, "1"):
            return "its options are read from the model"
        if self.options is None:
            return None
        if self.options.graph_optimization_level == _NO_OPTIMISER:
            return "graph_optimization_level is ORT_DISABLE_ALL"
        if self.options.optimized_model_filepath:
            return "optimized_model_filepath would otherwise get a model that needs opwright"
        if getattr(self.options, "has_providers", bool)():  # older releases cannot have any
            return "its options have providers of their own"
        known = {
            "",
            *(o.domain for o in store.all_operators()),
            *(f.domain for f in proto.functions),
        }
        for graph in _graphs(proto.graph):
            for node in graph.node:
                if node.domain not in known and not node.domain.startswith(_ITS_DOMAINS):
                    return f"it needs custom operators of the domain {node.domain!r}"
        return None

    def copy(self) -> ort.SessionOptions:
        options = self.options
        if options is None:
            return ort.SessionOptions()
        with _borrowing:
            own = {name: getattr(options, name) for name in _QUIET}
            try:
                _set(options, _QUIET)
                session = open_session(trivial_model().SerializeToString(), options, "a probe")
            finally:
                _set(options, own)
        return _set(session.get_session_options(), own)

    def _replaced(self, proto: onnx.ModelProto) -> dict[str, ort.OrtValue]:
        """Each constant has an empty stand-in, so one that turns out otherwise was replaced."""
        types = dict(_constants(proto.graph))
        if not types:
            return {}
        options = _set(self.copy(), {**_QUIET, "graph_optimization_level": _NO_OPTIMISER})
        probe, prefix = trivial_model(), "+" * (1 + max(map(len, types)))
        probe.ClearField("graph")
        for index, (name, dtype) in enumerate(types.items()):
            probe.graph.initializer.add(name=name, data_type=dtype, dims=[0])
            probe.graph.node.append(helper.make_node("Identity", [name], [f"{prefix}{index}"]))
            probe.graph.output.add(name=f"{prefix}{index}")
        session = open_session(probe.SerializeToString(), options, "a probe")
        try:
            values = session.run_with_ort_values(None, {})
        except ORT_ERRORS as error:
            raise ValueError(error) from None
        return {name: v for name, v in zip(types, values, strict=True) if v.shape() != [0]}


def _set(options: ort.SessionOptions, values: Mapping[str, Any]) -> ort.SessionOptions:
    for name, value in values.items():
        setattr(options, name, value)
    return options


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for inner in subgraphs(graph):
        yield from _graphs(inner)


def _constants(main: onnx.GraphProto) -> Iterator[tuple[str, int]]:
    """Those of the types that an OrtValue is made with. To ONNX Runtime, a Constant is one too."""
    for graph in _graphs(main):
        found = [(tensor.name, tensor.data_type) for tensor in graph.initializer]
        for node in graph.node:
            if node.op_type == "Constant" and node.output and node.attribute:
                found.append((node.output[0], _type_of(node.attribute[0])))
        yield from ((name, dtype) for name, dtype in found if dtype in _PLAIN_TYPES)


def _type_of(attribute: onnx.AttributeProto) -> int:
    if attribute.name.startswith(("value_float", "value_int")):
        return onnx.TensorProto.FLOAT if "float" in attribute.name else onnx.TensorProto.INT64
    return int(attribute.t.data_type)
