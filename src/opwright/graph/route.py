"""Chooses what runs each node, and keeps the reason."""

from dataclasses import dataclass

import onnx_ir as ir

from opwright import _core
from opwright.dtypes import kernel_ready
from opwright.graph import edit, shapes
from opwright.graph.expand import expand_node
from opwright.graph.normalise.folding import is_worth_storing
from opwright.registry import store
from opwright.registry.backends import (
    AdaptedBackend,
    Backend,
    NativeBackend,
    PythonBackend,
)
from opwright.registry.compiled import CompiledBackend
from opwright.registry.operator import Operator
from opwright.registry.options import Options
from opwright.registry.selection import registered_backends
from opwright.registry.values import all_nodes, attribute_values, dtype_name, node_label
from opwright.rewrite.constants import constant, constant_tensor
from opwright.rewrite.emitter import Emitter

NO_KERNEL = "opwright has no kernel for this operator"


@dataclass(frozen=True)
class Choice:
    reason: str
    backend: Backend | None = None
    """None where the registry has nothing for the node."""
    dtype: str = ""

    @property
    def is_ours(self) -> bool:
        return isinstance(self.backend, NativeBackend | PythonBackend)

    @property
    def is_users(self) -> bool:
        return isinstance(self.backend, PythonBackend | CompiledBackend)


def kernel_type(operator: Operator, node: ir.Node) -> str | None:
    values = (*node.inputs[operator.typed_by :], *node.inputs, *node.outputs)
    return next(filter(None, map(dtype_name, values)), None)


def choose(
    model: ir.Model, node: ir.Node, options: Options, graph: ir.Graph | None = None
) -> Choice:
    """``graph`` says where a node that is in none yet would go."""
    operator = store.find_operator(node.domain, node.op_type)
    if operator is None or not operator.backends:
        return Choice(NO_KERNEL)
    opset = model.opset_imports.get(node.domain, operator.since)
    if operator.schema is None and not operator.since <= opset <= operator.until:
        return Choice(f"the kernels cover opsets {operator.since} to {operator.until}, not {opset}")
    dtype = kernel_type(operator, node)
    if dtype is None:
        if operator.schema is None:
            return Choice("its type is not known at load")
        dtype = operator.backends[0].dtypes[0]  # every type of the schema takes the same route

    # Why the better backends are out of reach comes first.
    reasons = [
        backend.obstacle(dtype, options)
        for backend in operator.backends
        if dtype in backend.dtypes and not backend.on_request and not backend.last_resort
    ]
    nested = (node.graph if graph is None else graph) is not model.graph
    for backend in registered_backends(operator, dtype, options):
        objection = _misfit(operator, backend, node) or backend.declines(node)
        if nested and isinstance(backend, PythonBackend):
            objection = f"the Python backend {backend.name!r} cannot run inside a subgraph"
        if objection is None:
            return Choice(_joined([*reasons, backend.merit, backend.warning]), backend, dtype)
        reasons.append(objection)
    return Choice(
        _joined(reasons) or f"opwright has no {dtype} kernel for this operator", None, dtype
    )


def _misfit(operator: Operator, backend: Backend, node: ir.Node) -> str | None:
    if isinstance(backend, AdaptedBackend) and operator.schema is not None:
        try:
            operator.schema.check(node)
        except (TypeError, ValueError) as error:
            return f"it does not fit the schema that opwright knows: {error}"
    return None


def adapt_nodes(model: ir.Model, options: Options) -> None:
    """Rewrite others' operators around our nodes, where those are to run them."""
    for node in all_nodes(model.graph):
        operator = store.find_operator(node.domain, node.op_type)
        if node.graph is not None and operator is not None and operator.is_onnxruntimes:
            _adapted(model, node, choose(model, node, options))


def _adapted(model: ir.Model, node: ir.Node, choice: Choice) -> bool:
    if not isinstance(choice.backend, AdaptedBackend):
        return False
    opset = edit.new_emitter(model).opset
    emitter = Emitter(opset, shapes.annotating(opset))
    with shapes.naming(node):
        results = choice.backend.adapt(emitter, node)
    edit.replace_node(model, node, emitter, results)
    return True


def route_nodes(model: ir.Model, options: Options) -> tuple[dict[ir.Node, Choice], list[ir.Node]]:
    """The choice for each node, and those that a kernel has computed at once."""
    choices, folded = {}, []
    for node in all_nodes(model.graph):
        if node.graph is None:
            continue
        choice = choose(model, node, options)
        if _adapted(model, node, choice):
            continue
        operator = store.find_operator(node.domain, node.op_type)
        if isinstance(choice.backend, NativeBackend) and _fold_on_kernel(node, choice, options):
            folded.append(node)
        elif choice.backend is not None or operator is None or operator.schema is None:
            choices[node] = choice
        elif operator.decomposition is not None:
            expand_node(model, node, operator)
        else:
            raise ValueError(f"{node_label(node)} cannot run: {choice.reason}")
    return {node: choice for node, choice in choices.items() if node.graph is not None}, folded


def _fold_on_kernel(node: ir.Node, choice: Choice, options: Options) -> bool:
    """ONNX Runtime would have folded its own node, and cannot fold ours."""
    if not all(map(constant_tensor, filter(None, node.inputs))) or not is_worth_storing(node):
        return False
    assert isinstance(choice.backend, NativeBackend)
    if isinstance(choice.backend, CompiledBackend):  # which ONNX Runtime could not have folded
        return False
    attributes = {**attribute_values(node), **choice.backend.target(options)}
    given = tuple(a if (a := constant(v)) is None else kernel_ready(a) for v in node.inputs)
    native = _core.Node(node.op_type, attributes, node_label(node))
    results = native.run(given, threads=1, outputs=len(node.outputs))
    arrays = results if isinstance(results, tuple) else (results,)
    for value, array in zip(node.outputs, arrays, strict=True):
        if edit.is_read(value):
            edit.make_constant(value, ir.tensor(array))
    return node.graph is None


def _joined(reasons: list[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, reasons)))
