"""The plan for a graph with kernels written in Python: it is cut around them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.dtypes import Array, kernel_ready
from opwright.graph.lower import Lowered, is_constant_node
from opwright.machine import count_python_call
from opwright.registry import store
from opwright.registry.backends import PythonBackend
from opwright.registry.values import attribute_values, node_label, reads, tensor_info
from opwright.rewrite.constants import constant_tensor
from opwright.runtime.plan import Plan


class PythonNode:
    def __init__(self, node: ir.Node, backend: PythonBackend, kernel: str) -> None:
        operator = store.find_operator(node.domain, node.op_type)
        attributes = operator.attributes_of(node) if operator else attribute_values(node)
        self._attributes = {
            name: value.numpy() if isinstance(value, ir.TensorProtocol) else value
            for name, value in attributes.items()
        }
        self._function, self._kernel = backend.function, kernel
        self._label = f"{node_label(node)}: backend {backend.name!r}"
        self._inputs = [None if value is None else value.name for value in node.inputs]
        self._outputs = [tensor_info(value) for value in node.outputs]

    def run(self, names: list[str] | None, feeds: dict[str, Any], run_options: Any) -> list[Any]:
        inputs = [None if name is None else _read_only(feeds[name]) for name in self._inputs]
        count_python_call(self._kernel)
        try:
            returned = self._function(*inputs, **self._attributes)
        except Exception as error:
            error.add_note(f"in {self._label}")
            raise
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(self._outputs):
            raise ValueError(
                f"{self._label} returned {len(results)} arrays, not {len(self._outputs)}"
            )
        # Copied, since the callable may return an input or a buffer that it writes again.
        arrays = [kernel_ready(np.array(result)) for result in results]
        for array, (dtype, shape) in zip(arrays, self._outputs, strict=True):
            if dtype not in (None, "string", array.dtype.name):
                raise TypeError(f"{self._label} returned {array.dtype} where the model has {dtype}")
            if shape is not None and (
                len(shape) != array.ndim
                or any(
                    isinstance(d, int) and d != n for d, n in zip(shape, array.shape, strict=True)
                )
            ):
                raise ValueError(
                    f"{self._label} returned shape {list(array.shape)} "
                    f"where the model has {list(shape)}"
                )
        return arrays


def _read_only(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


@dataclass(frozen=True)
class _Stage:
    plan: Plan
    inputs: list[str]
    outputs: list[str]


def own_reads(node: ir.Node) -> Iterator[ir.Value]:
    """Including what its subgraphs take from the node's own graph."""
    return (value for value in reads(node) if value.graph is node.graph)


def _names(values: list[ir.Value]) -> list[str]:
    return [value.name or "" for value in values]


class StagedPlan:
    def __init__(self, lowered: Lowered, plan_part: Callable[[ir.Model], Plan]) -> None:
        model, graph = lowered.model, lowered.model.graph
        self._outputs = _names(list(graph.outputs))
        self._stages: list[_Stage] = []
        passed = list(graph.outputs)  # the values that this plan holds, rather than a part
        for nodes in _cut(graph, lowered):
            members = set(nodes)
            needed = dict.fromkeys(
                v for n in nodes for v in own_reads(n) if v.producer() not in members
            )
            plan: Plan
            if nodes[0] in lowered.python_nodes:
                inputs, outputs = list(needed), list(nodes[0].outputs)
                plan = PythonNode(nodes[0], *lowered.python_nodes[nodes[0]])
            else:
                inputs = [value for value in needed if constant_tensor(value) is None]
                outputs = [v for n in nodes for v in n.outputs if _leaves(v, members)]
                if not outputs:
                    continue
                plan = plan_part(_part(model, nodes, list(needed), outputs))
            passed += inputs
            self._stages.append(_Stage(plan, _names(inputs), _names(outputs)))
        self._last_use = {name: stage for stage in self._stages for name in stage.inputs}
        self._defaults: dict[str, Array] = {
            value.name or "": kernel_ready(tensor.numpy().copy())
            for value in passed
            if (tensor := value.const_value or constant_tensor(value)) is not None
        }

    def run(self, names: list[str] | None, feeds: dict[str, Any], run_options: Any) -> list[Any]:
        given = {**self._defaults, **feeds}
        values = dict(given)
        wanted = names or self._outputs
        for stage in self._stages:
            if run_options is not None and run_options.terminate:
                raise ValueError("Exiting due to terminate flag being set to true.")
            results = stage.plan.run(None, {n: values[n] for n in stage.inputs}, run_options)
            values.update(zip(stage.outputs, results, strict=True))
            for name in stage.inputs:
                if self._last_use[name] is stage and name not in wanted:
                    del values[name]
        return [values[name].copy() if name in given else values[name] for name in wanted]


def _cut(graph: ir.Graph, lowered: Lowered) -> list[list[ir.Node]]:
    """Each Python node alone, and the others in as few parts as their order allows."""
    depth: dict[ir.Node | None, int] = {}
    levels: defaultdict[int, list[ir.Node]] = defaultdict(list)
    for node in graph:
        if is_constant_node(node):
            continue
        level = max((depth.get(value.producer(), 0) for value in own_reads(node)), default=0)
        levels[level].append(node)
        depth[node] = level + (node in lowered.python_nodes)
    parts = []
    for _, nodes in sorted(levels.items()):
        parts.append([node for node in nodes if node not in lowered.python_nodes])
        parts += [[node] for node in nodes if node in lowered.python_nodes]
    return [part for part in parts if part]


def _leaves(value: ir.Value, members: set[ir.Node]) -> bool:
    return value.is_graph_output() or any(reader not in members for reader in value.consumers())


def _part(
    model: ir.Model, nodes: list[ir.Node], needed: list[ir.Value], outputs: list[ir.Value]
) -> ir.Model:
    for value in needed:
        if value.type is None:
            raise ValueError(
                f"the graph must be cut at {value.name!r} for a Python backend, but that value's "
                "type is unknown; declare it in the model's value_info"
            )
    view = ir.GraphView(
        needed, outputs, nodes=nodes, opset_imports=dict(model.opset_imports), name="part"
    )
    graph = view.clone()
    fed = []
    for original, copy in zip(needed, list(graph.inputs), strict=True):
        copy.const_value = constant_tensor(original)
        if copy.const_value is None:
            fed.append(copy)
        else:
            graph.register_initializer(copy)
    graph.inputs.clear()
    graph.inputs.extend(fed)
    return ir.Model(graph, ir_version=model.ir_version)
