"""Chooses what runs each node, and keeps the reason."""

from dataclasses import dataclass

import onnx_ir as ir

from opwright.registry import store
from opwright.registry.backends import (
    Backend,
    NativeBackend,
    PythonBackend,
)
from opwright.registry.operator import Operator
from opwright.registry.options import Options
from opwright.registry.values import dtype_name
from opwright.registry.view import registered_backends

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
        objection = backend.declines(node)
        if nested and isinstance(backend, PythonBackend):
            objection = f"the Python backend {backend.name!r} cannot run inside a subgraph"
        if objection is None:
            return Choice(_joined([*reasons, backend.merit, backend.warning]), backend, dtype)
        reasons.append(objection)
    return Choice(
        _joined(reasons) or f"opwright has no {dtype} kernel for this operator", None, dtype
    )


def _joined(reasons: list[str | None]) -> str:
    return "; ".join(dict.fromkeys(filter(None, reasons)))
