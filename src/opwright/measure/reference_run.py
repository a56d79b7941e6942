"""The model as it was written, with each node in float64 if that can run, and else in float32."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from opwright.graph import shapes
from opwright.graph.expand import expand_node
from opwright.graph.load import fix_names, load
from opwright.graph.lower import is_constant_node
from opwright.graph.source import Source
from opwright.measure.stepping import HostedSteps, Values, is_float
from opwright.registry import store
from opwright.registry.operator import Operator
from opwright.registry.values import all_nodes, has_subgraphs
from opwright.runtime.staged import own_reads

_FLOATS = tuple(getattr(onnx.TensorProto, name) for name in ("FLOAT", "FLOAT16", "BFLOAT16"))
# These do no arithmetic, so a large table need not be widened before them.
_SELECTING = ("Gather", "GatherElements", "GatherND", "Shape", "Size", "Slice")


def _own_reference(node: ir.Node, given: Mapping[ir.Value, Any]) -> Operator | None:
    """For an operator that ONNX Runtime lacks, or whose int8 products saturate on some CPUs."""
    operator = store.find_operator(node.domain, node.op_type)
    if operator is None or operator.reference is None:
        return None
    if any(getattr(content, "dtype", None) == np.int8 for content in given.values()):
        return None if any(backend.declines(node) for backend in operator.backends) else operator
    return operator if operator.schema and not operator.is_onnxruntimes else None


def _widen_attributes(dtype: str, proto: onnx.NodeProto) -> None:
    wide = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    for attribute in proto.attribute:
        if (proto.op_type, attribute.name) == ("Cast", "to") and attribute.i in _FLOATS:
            attribute.i = wide


class ReferenceRun:
    """Computes only as far as it is asked to."""

    def __init__(self, source: Source, feeds: Mapping[str, Any], threads: int) -> None:
        self.model = load(source)
        shapes.infer(self.model, shapes.NO_TRUST)
        self._expand_unknown_operators()
        self.live = _dependents_of_feeds(self.model.graph)
        """All but the constants, and the arithmetic on shapes."""
        self._values = Values(self.model.graph, feeds)
        self._steps = HostedSteps(self.model, threads)
        self._nodes = (node for node in self.model.graph if not is_constant_node(node))
        self._ready: dict[str, Any] = {}
        self.wanted: Collection[str] = ()
        """The names that `take` will be asked for."""
        self.in_float32: dict[str, None] = {}
        """The operators that could not run in float64."""
        self.written_infinities: set[str] = set()
        """The values that have infinities because the model's constants or feeds do."""

    def take(self, name: str) -> Any:
        while name not in self._ready:
            self._step(next(self._nodes))
        return self._ready.pop(name)

    def outputs(self) -> list[Any]:
        for node in self._nodes:
            self._step(node)
        return [self._values.get(value) for value in self.model.graph.outputs]

    def _expand_unknown_operators(self) -> None:
        def is_unknown(node: ir.Node) -> bool:
            operator = store.find_operator(node.domain, node.op_type)
            if operator is None or operator.schema is None or operator.is_onnxruntimes:
                return False
            by_reference = operator.reference and node.graph is self.model.graph
            return bool(operator.decomposition) and not by_reference

        if any(map(is_unknown, all_nodes(self.model.graph))):
            for node in filter(is_unknown, all_nodes(self.model.graph)):
                operator = store.find_operator(node.domain, node.op_type)
                assert operator is not None
                expand_node(self.model, node, operator)
            fix_names(self.model)

    def _step(self, node: ir.Node) -> None:
        given = self._values.read_by(node)
        with np.errstate(all="ignore"):
            results = self._compute(node, given)
        for value, result in zip(node.outputs, results, strict=False):
            if _has_infinity(result) and self._inherits_infinity(node, given):
                self.written_infinities.add(value.name or "")
            if value.name in self.wanted:
                self._ready[value.name or ""] = result
        self._values.finish(node, results)

    def _inherits_infinity(self, node: ir.Node, given: Mapping[ir.Value, Any]) -> bool:
        return node.op_type == "ConstantOfShape" or any(
            value.name in self.written_infinities
            or (
                (not (maker := value.producer()) or is_constant_node(maker))
                and _has_infinity(content)
            )
            for value, content in given.items()
        )

    def _compute(self, node: ir.Node, given: Mapping[ir.Value, Any]) -> list[Any]:
        if operator := _own_reference(node, given):
            assert operator.reference is not None
            inputs = [
                None if value is None else _as(given[value], "float64") for value in node.inputs
            ]
            found = operator.reference(*inputs, **operator.attributes_of(node))
            arrays = found if isinstance(found, tuple | list) else [found]
            return [_as(np.asarray(array), "float64") for array in arrays]
        if node.op_type in _SELECTING:
            return self._steps.run(node, given)
        # What follows from constants alone is the model's own, as the bucket of a position is.
        is_live = not self.live.isdisjoint(node.outputs)
        if not is_live and not any(_is_half(content) for content in given.values()):
            return self._steps.run(node, given)
        for dtype in () if has_subgraphs(node) else ("float64", "float32")[not is_live :]:
            with suppress(ValueError):
                widened = {value: _as(content, dtype) for value, content in given.items()}
                results = self._steps.run(node, widened, partial(_widen_attributes, dtype))
                if dtype == "float32" and is_live:
                    self.in_float32[node.op_type] = None
                return results
        self.in_float32[node.op_type] = None
        return self._steps.run(node, {v: _as_declared(content, v) for v, content in given.items()})


def _dependents_of_feeds(graph: ir.Graph) -> set[ir.Value]:
    live = {value for value in graph.inputs if not value.is_initializer()}
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not live.isdisjoint(own_reads(node)):
            live.update(node.outputs)
    return live


def _is_half(content: Any) -> bool:
    return is_float(content) and content.itemsize == 2


def _has_infinity(content: Any) -> bool:
    return is_float(content) and bool(np.isinf(content).any())


def _as(content: Any, dtype: Any) -> Any:
    if isinstance(content, list):
        return [_as(item, dtype) for item in content]
    return content.astype(dtype, copy=False) if is_float(content) else content


def _as_declared(content: Any, value: ir.Value) -> Any:
    return content if value.dtype is None else _as(content, value.dtype.numpy())
