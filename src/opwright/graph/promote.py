"""Runs a half-precision graph in float32 regions, with casts only at their edges.

ONNX Runtime would cast around each node, which stops its fusions, and has few bfloat16 kernels.
"""

from collections.abc import Collection, Mapping
from functools import cache

import onnx
import onnx_ir as ir

from opwright.dtypes import HALF_TYPES
from opwright.graph import edit
from opwright.registry.values import dtype_name, onnx_type, subgraphs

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
_KEEPS_TYPE = frozenset({"BitCast", "Cast", "CastLike", "DequantizeLinear", "QuantizeLinear"})


def promote(model: ir.Model, ours: Mapping[ir.Node, Collection[int] | None]) -> set[ir.Node]:
    """Rewrite in place, and return the nodes that now compute in float32.

    ``ours`` has the nodes that run on our kernels, each with the inputs that stay half,
    or with None if the whole node does.
    """
    regions = _Regions(model, ours)
    regions.visit(model.graph)
    return regions.promoted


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
    def __init__(self, model: ir.Model, ours: Mapping[ir.Node, Collection[int] | None]) -> None:
        self._model = model
        self._ours = ours
        self._declared: dict[ir.Value, str] = {}  # float32 now, and half in the user's model
        self._twins: dict[ir.Value, ir.Value] = {}  # the same value at the other width
        self.promoted: set[ir.Node] = set()

    def visit(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._visit_node(node)
            for subgraph in subgraphs(node):
                self.visit(subgraph)
        for index, value in enumerate(graph.outputs):
            if value in self._declared:
                graph.outputs[index] = twin = self._twin(value)
                if graph.outputs.count(twin) == 1:  # the output keeps its name
                    twin.name, value.name = value.name, twin.name

    def _is_half(self, value: ir.Value | None) -> bool:
        return value in self._declared or dtype_name(value) in HALF_TYPES

    def _casts_to_its_own_type(self, node: ir.Node) -> bool:
        if node.op_identifier() != ("", "Cast", "") or (value := node.inputs[0]) is None:
            return False
        return self._declared.get(value, dtype_name(value)) == dtype_name(node.outputs[0])

    def _visit_node(self, node: ir.Node) -> None:
        inputs = tuple(i for i, value in enumerate(node.inputs) if self._is_half(value))
        outputs = tuple(i for i, value in enumerate(node.outputs) if self._is_half(value))
        if not (inputs or outputs) or (node.domain == "" and node.op_type in _READS_SHAPE):
            return
        if self._casts_to_its_own_type(node):  # it rounds nothing, so it need not end a region
            node.op_type = "Identity"
            node.attributes.clear()
        wide = self._wide_inputs(node, inputs, outputs)
        for index in inputs:
            value = node.inputs[index]
            assert value is not None
            if (wide is not None and index in wide) != (value in self._declared):
                node.replace_input_with(index, self._twin(value))
        if wide is not None:
            self.promoted.add(node)
            for value in (node.outputs[index] for index in outputs):
                self._declared[value] = dtype_name(value) or ""
                value.type = ir.TensorType(ir.DataType.FLOAT)

    def _wide_inputs(
        self, node: ir.Node, inputs: tuple[int, ...], outputs: tuple[int, ...]
    ) -> Collection[int] | None:
        """The inputs to read as float32, or None if the node stays as it is."""
        if node in self._ours:
            half = self._ours[node]
            return None if half is None else set(inputs) - set(half)
        if node.domain != "" or node.op_type in _KEEPS_TYPE or any(True for _ in subgraphs(node)):
            return None
        if node.op_type == "ConstantOfShape":  # ONNX Runtime lacks it in bfloat16
            value = node.attributes["value"].as_tensor().numpy().astype("float32")
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(value))
            return ()
        present = [v for v in (*node.inputs, *node.outputs) if v is not None and v.name]
        if "dtype" in node.attributes or any(dtype_name(value) is None for value in present):
            return None
        if node.op_type in _MOVES_DATA and not any(v in self._declared for v in node.inputs):
            return None
        opset = self._model.opset_imports[""]
        return inputs if _takes_float32(node.op_type, opset, inputs, outputs) else None

    def _twin(self, value: ir.Value) -> ir.Value:
        if value not in self._twins:
            dtype = self._declared.get(value, "float32")
            self._twins[value] = edit.insert_cast(self._model, value, onnx_type(dtype))
        return self._twins[value]
