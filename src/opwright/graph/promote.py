"""Chooses each edge's type in a half-precision graph, by one rule for every plan.

What a node computes stays float32 for every reader that can take it. It is rounded only where it
leaves a graph, or where the model casts it. ONNX Runtime would cast around each node, which stops
its fusions, and has few bfloat16 kernels.
"""

from collections.abc import Collection, Mapping
from functools import cache

import onnx
import onnx_ir as ir

from opwright.dtypes import HALF_TYPES
from opwright.graph import edit
from opwright.graph.shapes.foreign import types_in_float32
from opwright.registry import store
from opwright.registry.values import all_nodes, dtype_name, has_subgraphs, onnx_type, subgraphs
from opwright.rewrite.emitter import is_nominal_cast

# These only move elements, so half data that is not in a region need not enter one.
# It is what keeps embedding tables half.
_MOVES_DATA = frozenset(
    {
        "Concat",
        "Flatten",
        "Gather",
        "GatherElements",
        "GatherND",
        "Identity",
        "Reshape",
        "Slice",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    }
)
_READS_SHAPE = frozenset({"Shape", "Size"})
# The type is the point of these: they round to it, or reinterpret it.
_KEEPS_TYPE = frozenset({"BitCast", "Cast", "CastLike"})
_QUANTISES = frozenset({"DequantizeLinear", "QuantizeLinear"})


def promote(model: ir.Model, ours: Mapping[ir.Node, Collection[int] | None]) -> set[ir.Node]:
    """Rewrite in place, and return the nodes that now compute in float32.

    ``ours`` has the nodes that run on our kernels, each with the inputs that may stay half,
    or with None if the whole node does.
    """
    return _Regions(model, ours, everywhere=True).promoted


def promote_after_fusions(model: ir.Model) -> None:
    """The same from each fused float32 result on, for a model that others will run."""
    if any(map(is_nominal_cast, all_nodes(model.graph))):
        _Regions(model, {}, everywhere=False)


def rounds_between_nodes(graph: ir.Graph) -> bool:
    """As it stands, would a node read a result that another has rounded?"""
    computed = (value for node in graph if node.op_type != "Constant" for value in node.outputs)
    return any(dtype_name(value) in HALF_TYPES and value.uses() for value in computed)


@cache
def _takes_float32(
    op_type: str, opset: int, inputs: tuple[int, ...], outputs: tuple[int, ...]
) -> bool:
    """Can these inputs become float32, and would exactly these outputs follow them?"""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return False
    if not inputs or not schema.inputs or not schema.outputs:
        return False
    widened = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in inputs]
    made = [schema.outputs[min(i, len(schema.outputs) - 1)] for i in outputs]
    return all("tensor(float)" in p.types for p in widened) and (
        {p.type_str for p in made} <= {p.type_str for p in widened}
    )


class _Regions:
    def __init__(
        self, model: ir.Model, ours: Mapping[ir.Node, Collection[int] | None], everywhere: bool
    ) -> None:
        self._model, self._ours, self._everywhere = model, ours, everywhere
        self._declared: dict[ir.Value, str] = {}  # float32 now, and half in the user's model
        self._twins: dict[ir.Value, ir.Value] = {}  # the same value at the other width
        self._idle: list[ir.Node] = []  # Casts that have nothing left to do
        self.promoted: set[ir.Node] = set()
        self._visit(model.graph)
        for node in self._idle:
            if node.graph is not None and (source := node.inputs[0]) is not None:
                edit.bypass(node, source)

    def _visit(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._visit_node(node)
            for subgraph in subgraphs(node):
                self._visit(subgraph)
        for index, value in enumerate(graph.outputs):
            if value in self._declared:
                graph.outputs[index] = twin = self._twin(value)
                if graph.outputs.count(twin) == 1:  # the output keeps its name
                    twin.name, value.name = value.name, twin.name
                    edit.copy_description(value, twin)

    def _is_half(self, value: ir.Value | None) -> bool:
        return value in self._declared or dtype_name(value) in HALF_TYPES

    def _rounds_nothing(self, node: ir.Node) -> bool:
        """Is it a Cast of a float32 result that need not end the region?"""
        if node.domain or node.op_type not in ("Cast", "CastLike"):
            return False
        declared = self._declared.get(node.inputs[0]) if node.inputs[0] else None
        target = dtype_name(node.outputs[0])
        return is_nominal_cast(node) or (declared is not None and target in (declared, "float32"))

    def _visit_node(self, node: ir.Node) -> None:
        inputs = tuple(i for i, value in enumerate(node.inputs) if self._is_half(value))
        outputs = tuple(i for i, value in enumerate(node.outputs) if self._is_half(value))
        if not (inputs or outputs) or (node.domain == "" and node.op_type in _READS_SHAPE):
            return
        if self._rounds_nothing(node):
            node.op_type = "Identity"
            node.attributes.clear()
            node.resize_inputs(1)
            self._idle.append(node)
            self._widen_outputs(node, outputs)
            return
        wide = self._wide_inputs(node, inputs, outputs)
        for index in inputs:
            value = node.inputs[index]
            assert value is not None
            if (wide is not None and index in wide) != (value in self._declared):
                node.replace_input_with(index, self._twin(value))
        if wide is not None:
            self._widen_outputs(node, outputs)

    def _widen_outputs(self, node: ir.Node, outputs: tuple[int, ...]) -> None:
        self.promoted.add(node)
        for value in (node.outputs[index] for index in outputs):
            self._declared[value] = dtype_name(value) or ""
            value.type = ir.TensorType(ir.DataType.FLOAT)

    def _wide_inputs(
        self, node: ir.Node, inputs: tuple[int, ...], outputs: tuple[int, ...]
    ) -> Collection[int] | None:
        """The inputs to read as float32, or None if the node stays as it is."""
        computed = {index for index in inputs if node.inputs[index] in self._declared}
        if node in self._ours:
            half = self._ours[node]
            return None if half is None else set(inputs) - set(half) | computed
        if not (computed or self._everywhere) or has_subgraphs(node):
            return None
        present = [v for v in (*node.inputs, *node.outputs) if v is not None and v.name]
        if "dtype" in node.attributes or any(dtype_name(value) is None for value in present):
            return None
        opset = self._model.opset_imports.get(node.domain, 1)
        if not onnx.defs.has(node.op_type, opset, node.domain):
            return inputs if self._custom_takes_float32(node, inputs, outputs) else None
        if node.domain or (node.op_type in _MOVES_DATA and not computed):
            return None
        if node.op_type in _KEEPS_TYPE:
            return (0,) if computed == {0} and dtype_name(node.outputs[0]) == "float64" else None
        if node.op_type == "ConstantOfShape":  # ONNX Runtime lacks it in bfloat16
            value = node.attributes["value"].as_tensor().numpy().astype("float32")
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(value))
            return ()
        if node.op_type in _QUANTISES:
            return inputs if _quantise_in_float32(node) else None
        return inputs if _takes_float32(node.op_type, opset, inputs, outputs) else None

    def _custom_takes_float32(
        self, node: ir.Node, inputs: tuple[int, ...], outputs: tuple[int, ...]
    ) -> bool:
        if len(outputs) > 1 and any(node.outputs[i].is_graph_output() for i in outputs[1:]):
            return False  # a decoder's whole cache would be cast on each step
        operator = store.find_operator(node.domain, node.op_type)
        if operator is not None and operator.schema is not None:
            schema = operator.schema
            given = ["float32" if i in inputs else dtype_name(v) for i, v in enumerate(node.inputs)]
            made = schema.output_types(given)
            allowed = all("float32" in schema.types_of(schema.input_at(i)) for i in inputs)
            return allowed and all(made[index] == "float32" for index in outputs)
        found = types_in_float32(node, inputs, self._model.opset_imports)
        return found is not None and all(found[index] == ir.DataType.FLOAT for index in outputs)

    def _twin(self, value: ir.Value) -> ir.Value:
        if value not in self._twins:
            dtype = self._declared.get(value, "float32")
            self._twins[value] = edit.insert_cast(self._model, value, onnx_type(dtype))
        return self._twins[value]


def _quantise_in_float32(node: ir.Node) -> bool:
    """A Cast between one of these and its neighbour would hide the pair from ONNX Runtime."""
    if node.op_type == "QuantizeLinear":
        return "precision" not in node.attributes
    if all(reader.op_type.startswith("Gather") for reader in node.outputs[0].consumers()):
        return False  # an embedding table
    if "output_dtype" in node.attributes:
        node.attributes["output_dtype"] = ir.AttrInt64("output_dtype", ir.DataType.FLOAT.value)
    return True
