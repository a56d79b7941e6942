"""Asks onnx about a standard node, and ONNX Runtime about one of its own."""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeAlias

import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from opwright.graph import host
from opwright.graph.shapes.facts import NOTHING, Fact
from opwright.graph.shapes.questions import form_of
from opwright.graph.shapes.sizes import Size, Symbolic, Symbols

_ONNX_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
)
_TYPES = ir.DataType
_ONNXRUNTIME_DOMAINS = ("", "com.microsoft", "com.microsoft.nchwc")
# The floats of other operators say nothing about a shape, and would only spoil the memo.
_SIZED_BY_FLOATS = ("OneHot", "Range", "Resize", "Upsample")

_Answer: TypeAlias = Sequence[onnx.TypeProto | None]
_Parsed: TypeAlias = tuple[ir.DataType, list[Size | None] | None] | Fact


class Objection(ValueError):
    """onnx finds the node wrong."""


class Foreign:
    """Layers repeat, so each question is asked once."""

    def __init__(self, opsets: Mapping[str, int], symbols: Symbols) -> None:
        self._opsets, self._symbols = opsets, symbols
        self._answers: dict[Hashable, list[_Parsed]] = {}
        self._names: dict[Symbolic, str] = {}
        self._sizes: dict[str, Symbolic] = {}

    def infer(self, node: ir.Node, facts: Sequence[Fact | None]) -> list[Fact]:
        if any(fact and fact.dtype is None and fact.other_type is None for fact in facts):
            return [NOTHING] * len(node.outputs)
        floats = node.op_type in _SIZED_BY_FLOATS
        data = [
            fixed
            if fact and (fixed := fact.fixed) is not None and (floats or fixed.dtype.kind == "i")
            else None
            for fact in facts
        ]
        key = (
            form_of(node),
            tuple(fact and (fact.dtype, fact.shape, str(fact.other_type)) for fact in facts),
            tuple(None if array is None else array.tobytes() for array in data),
        )
        if key not in self._answers:
            names = [f"i{index}" if fact else "" for index, fact in enumerate(facts)]
            proto = _node_proto(node, names)
            types = {name: self.type_of(f) for name, f in zip(names, facts, strict=True) if f}
            tensors = {
                name: numpy_helper.from_array(array, name)
                for name, array in zip(names, data, strict=True)
                if array is not None
            }
            self._answers[key] = list(map(self._parsed, self._ask(proto, types, tensors)))
        return [self._fact(parsed) for parsed in self._answers[key]]

    def _ask(
        self,
        node: onnx.NodeProto,
        types: dict[str, onnx.TypeProto],
        tensors: dict[str, onnx.TensorProto],
    ) -> _Answer:
        opset = self._opsets.get(node.domain, 1)
        if not onnx.defs.has(node.op_type, opset, node.domain):
            return ask_onnxruntime(node, types, self._opsets) or [None] * len(node.output)
        imports = [helper.make_opsetid(*item) for item in self._opsets.items()]
        try:
            schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
            if schema.has_type_and_shape_inference_function:
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, tensors, opset_imports=imports
                )
            else:  # only a whole model is inferred through the operator's function
                model = onnx.shape_inference.infer_shapes(_alone(node, types, self._opsets))
                found = {info.name: info.type for info in model.graph.output}
        except _ONNX_ERRORS as error:
            # Its kernels take a few forms that the standard does not.
            if answer := ask_onnxruntime(node, types, self._opsets, tensors.values()):
                return answer
            raise Objection(re.sub(r"^\[\w+\] ", "", str(error))) from None
        return [found.get(name) for name in node.output]

    def type_of(self, fact: Fact) -> onnx.TypeProto:
        if fact.other_type is not None:
            return fact.other_type
        shape = None if fact.shape is None else [self._named(size) for size in fact.shape]
        return helper.make_tensor_type_proto(int(fact.dtype or 0), shape)

    def _named(self, size: Size) -> int | str:
        if isinstance(size, int):
            return size
        name = self._names.setdefault(size, f"size {len(self._names)}")
        self._sizes[name] = size
        return name

    def _parsed(self, proto: onnx.TypeProto | None) -> _Parsed:
        if proto is None or not proto.WhichOneof("value"):
            return NOTHING
        if not proto.HasField("tensor_type"):
            return Fact(other_type=proto)
        if not (tensor := proto.tensor_type).elem_type:
            return NOTHING
        shape = [
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else self._sizes.get(dim.dim_param)
            for dim in tensor.shape.dim
        ]
        return _TYPES(tensor.elem_type), shape if tensor.HasField("shape") else None

    def _fact(self, parsed: _Parsed) -> Fact:
        if isinstance(parsed, Fact):
            return parsed
        dtype, shape = parsed
        if shape is None:
            return Fact(dtype)
        return Fact(dtype, tuple([self._symbols.lost() if s is None else s for s in shape]))


def _node_proto(node: ir.Node, inputs: Sequence[str]) -> onnx.NodeProto:
    """With positional names, since new values may have none yet."""
    outputs = ["" if value.name == "" else f"o{i}" for i, value in enumerate(node.outputs)]
    attributes = map(ir.serde.serialize_attribute, node.attributes.values())
    return onnx.NodeProto(
        op_type=node.op_type, domain=node.domain, input=inputs, output=outputs, attribute=attributes
    )


def _alone(
    node: onnx.NodeProto,
    types: Mapping[str, onnx.TypeProto],
    opsets: Mapping[str, int],
    constants: Collection[onnx.TensorProto] = (),
) -> onnx.ModelProto:
    fixed = {tensor.name for tensor in constants}
    inputs = [helper.make_value_info(name, t) for name, t in types.items() if name not in fixed]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    imports = [helper.make_opsetid(d, opsets[d]) for d in sorted({"", node.domain} & {*opsets})]
    graph = helper.make_graph([node], "alone", inputs, outputs, list(constants))
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def ask_onnxruntime(
    node: onnx.NodeProto,
    types: Mapping[str, onnx.TypeProto],
    opsets: Mapping[str, int],
    constants: Collection[onnx.TensorProto] = (),
) -> _Answer | None:
    """None where it cannot run such a node."""
    if node.domain not in _ONNXRUNTIME_DOMAINS:
        return None
    found = host.output_types(_alone(node, types, opsets, constants).SerializeToString())
    if found is None:
        return None
    remaining = iter(found)
    return [next(remaining) if name else None for name in node.output]


def types_in_float32(
    node: ir.Node, widened: Sequence[int], opsets: Mapping[str, int]
) -> list[int] | None:
    """The outputs' types once these inputs of a node of ONNX Runtime's own are float32."""
    names = ["" if value is None else f"i{index}" for index, value in enumerate(node.inputs)]
    types = {
        names[index]: helper.make_tensor_type_proto(
            _TYPES.FLOAT if index in widened else value.dtype or 0, None
        )
        for index, value in enumerate(node.inputs)
        if value is not None
    }
    found = ask_onnxruntime(_node_proto(node, names), types, opsets)
    return found and [proto.tensor_type.elem_type if proto else 0 for proto in found]  # type: ignore[return-value]
