"""Builds a model node by node, checking each as it is added."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_ir as ir
import onnxruntime as ort

from opwright.arguments import text, whole_number
from opwright.graph import edit, host, shapes
from opwright.graph.load import serialize
from opwright.graph.shape_report import ShapeRow, graph_table
from opwright.output.tables import Table
from opwright.registry import lookup, store
from opwright.registry.backends import DOMAIN
from opwright.registry.schema import Schema
from opwright.registry.shape_rule import Dim, Shape
from opwright.registry.values import onnx_type
from opwright.rewrite.emitter import Emitter, Operand, as_tensor

_OLDEST_OPSET = 7  # that ONNX Runtime has kernels for


class GraphBuilder(Emitter):
    """Builds a model. Each operator is a method, and its result has a type and shape at once.

    >>> g = GraphBuilder()
    >>> a, b = g.input("a", "float32", ["m", 8]), g.input("b", "float32", ["k", 8])
    >>> y = g.output(g.Mul(g.CDist(a, b, metric="euclidean"), 0.5), "y")
    >>> model = g.model()

    Numbers, lists and arrays become initializers. ``domain=`` is needed only to choose between
    custom operators of one name. A node that is refused leaves the graph as it was.
    """

    def __init__(self, opset: int = 21, name: str = "graph") -> None:
        super().__init__(whole_number("opset", opset))
        if opset < _OLDEST_OPSET or not host.loads_opset(opset):
            raise ValueError(
                f"ONNX Runtime {ort.__version__} loads opsets {_OLDEST_OPSET} to "
                f"{host.newest_opset()}, not {opset}"
            )
        self._graph = ir.Graph([], [], nodes=[], opset_imports={"": opset}, name=text("name", name))
        self._values: dict[str, ir.Value] = {}
        self._constraints: list[shapes.Constraint] = []

    def input(self, name: str, dtype: npt.DTypeLike, shape: Shape) -> ir.Value:
        """Each dimension is a size, a symbol or None."""
        if isinstance(shape, str | int):
            raise TypeError(f"shape must be a list such as ['batch', 8], not {shape!r}")
        value = ir.Value(
            type=ir.TensorType(onnx_type(np.dtype(dtype).name)),
            shape=None if shape is None else ir.Shape(map(_dimension, shape)),
        )
        self._graph.inputs.append(self._named(value, name))
        return value

    def constant(
        self, value: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str | None = None
    ) -> ir.Value:
        """An initializer. Name it to ask for its gradient."""
        tensor = as_tensor(value, dtype)
        shape = ir.Shape(tensor.shape.numpy())
        result = ir.Value(type=ir.TensorType(tensor.dtype), shape=shape, const_value=tensor)
        self._graph.register_initializer(
            self._named(result, self._free_name("constant") if name is None else name)
        )
        return result

    def node(
        self,
        op_type: str,
        *inputs: Operand,
        domain: str | None = None,
        outputs: int | None = None,
        name: str | None = None,
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        """Add a node and return its outputs: by default, those that its schema requires."""
        schema = self._schema(op_type, _home(op_type, self.opset) if domain is None else domain)
        for value in inputs:
            if isinstance(value, ir.Value):
                self._require_own(value)
            elif isinstance(value, str):
                raise TypeError(f"pass the value that the builder returned, not its name {value!r}")
        if outputs is None:
            outputs = max(1, sum(not output.optional for output in schema.outputs))
        name = self._free_name(op_type) if name is None else text("name", name)
        values, nodes = len(self._values), len(self.nodes)
        try:
            typed = _typed(attributes, schema)
            super().node(op_type, *inputs, domain=schema.domain, outputs=outputs, **typed)
            return self._admit(self.nodes[-1], name, schema)
        except Exception:
            edit.discard(self.nodes[nodes:])
            del self.nodes[nodes:]
            for unused in list(self._values)[values:]:
                del self._values[unused]
                self._graph.initializers.pop(unused, None)
            raise

    def _admit(self, node: ir.Node, name: str, schema: Schema) -> Sequence[ir.Value]:
        if any(other.name == name for other in self._graph):
            raise ValueError(f"there is a node called {name!r} already")
        node.name = name
        with shapes.naming(node):
            schema.check(node)
        opsets = dict(self._graph.opset_imports)
        opsets[node.domain] = max(opsets.get(node.domain, 1), schema.since)
        self._constraints += shapes.infer_node(node, opsets, strict=True)
        for value in node.outputs:
            self._named(value, self._free_name(name) if name in self._values else name)
        self._graph.opset_imports.update(opsets)
        self._graph.append(node)
        return node.outputs

    def _call(self, op_type: str, *inputs: Operand, **keywords: Any) -> Any:
        outputs = self.node(op_type, *inputs, **keywords)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(f"a GraphBuilder has no attribute {op_type!r}")
        return partial(self._call, op_type)

    def output(self, value: ir.Value, name: str | None = None) -> ir.Value:
        """Make a value an output of the model."""
        self._require_own(value)
        if name not in (None, value.name):
            assert name is not None and value.name is not None
            self._require_free(name)
            if value.producer() is None or value.is_graph_output():  # its name must stay
                return self.output(self.Identity(value), name)
            del self._values[value.name]
            self._named(value, name)
        if not value.is_graph_output():
            self._graph.outputs.append(value)
        return value

    def model(self) -> onnx.ModelProto:
        """The model as it stands. The builder can go on."""
        if not self._graph.outputs:
            raise ValueError("the graph has no outputs; mark one with output(value, name)")
        version = host.ir_version_for(self.opset)
        model = ir.Model(self._graph, ir_version=version, producer_name="opwright")
        shapes.infer(model)  # follows shapes that the graph itself computes
        return serialize(model)

    def _require_own(self, value: ir.Value) -> None:
        if not isinstance(value, ir.Value) or self._values.get(value.name or "") is not value:
            raise ValueError(f"{value!r} is not a value of this builder")

    def _require_free(self, name: str) -> None:
        if not text("name", name) or name in self._values:
            raise ValueError(f"the name {name!r} is taken or empty; choose another")

    def _named(self, value: ir.Value, name: str) -> ir.Value:
        self._require_free(name)
        value.name = name
        self._values[name] = value
        return value

    def _free_name(self, stem: str) -> str:
        taken = {*self._values, *(node.name for node in self._graph)}
        return next(name for i in count() if (name := f"{stem}_{i}") not in taken)

    def _table(self) -> Table[ShapeRow]:
        return graph_table(self._graph, self._constraints)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()


def _dimension(dim: Dim) -> Dim:
    if dim is None or isinstance(dim, str):
        return dim
    if (size := whole_number("a dimension", dim)) < 0:
        raise ValueError(f"a dimension cannot be {size}; use a symbol or None for one that varies")
    return size


def _home(op_type: str, opset: int) -> str:
    domains = [domain for domain in lookup.domains_of(op_type) if domain != DOMAIN]
    older = [
        d for d in domains if not ((o := store.find_operator(d, op_type)) and d and o.gives_way)
    ]
    if any(older):  # a user's own operator of that name
        domains = older
    if len(domains) > 1 and not onnx.defs.has(op_type, opset, ""):
        domains = list(filter(None, domains))  # a standard one that came later is out of reach
    if len(domains) > 1 and "" not in domains:
        raise ValueError(f"{op_type} is in the domains {', '.join(domains)}; pass domain=")
    return domains[0] if domains else ""


def _typed(attributes: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Attributes as the schema wants them, where that loses nothing: 2 for 2.0, say."""
    kinds = {attribute.name: attribute.type for attribute in schema.attributes}
    typed = {}
    for name, value in attributes.items():
        kind = kinds.get(name)
        if kind == "tensor" and not isinstance(
            value, ir.Attr | ir.TensorProtocol | onnx.TensorProto
        ):
            value = as_tensor(value, None)
        elif isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if kind in ("float", "floats") and np.asarray(value).dtype.kind in "iuf":
            value = np.asarray(value, float).tolist()
        typed[name] = value
    return typed
