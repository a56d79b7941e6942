"""Carries types and shapes through standard and registered operators alike."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from opwright.graph.load import serialize
from opwright.registry import lookup, store
from opwright.registry.backends import DOMAIN
from opwright.registry.shape_rule import Dim, Shape, TensorInfo
from opwright.registry.values import (
    constant_tensor,
    dtype_name,
    node_label,
    onnx_type,
    shape_of,
    shape_text,
    subgraphs,
    tensor_info,
)

# Larger constants are weights, whose values no shape depends on.
_LARGEST_SHAPE_CONSTANT = 256
# onnx's pass and ours feed each other. A cap keeps loading linear; it can only cost detail.
_MOST_ROUNDS = 6
_ONNX_ERRORS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class Constraint:
    """Two dimensions that must turn out equal at run time."""

    node: str
    first: Dim
    second: Dim


@contextmanager
def naming(node: ir.Node) -> Iterator[None]:
    """Put the node's name in front of what is wrong with it."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        made = node.outputs[0].name if node.outputs and not node.name else None
        unnamed = f" that makes {made!r}" if made else ""
        named = kind(f"{node_label(node)}{unnamed}: {error}")
        raise named.with_traceback(error.__traceback__) from None


def infer(model: ir.Model, *, strict: bool = False) -> list[Constraint]:
    """Annotate values in place, and check registered operators' nodes against their schemas.

    Only if ``strict`` are standard nodes and declared shapes judged too.
    """
    constraints: dict[Constraint, None] = {}
    for _ in range(_MOST_ROUNDS):
        _infer_with_onnx(model)
        learned: set[ir.Value] = set()
        for node in model.graph.all_nodes():
            registered = _check_schema(node, model.opset_imports)
            if registered or not learned.isdisjoint(node.inputs):
                before = [tensor_info(value) for value in node.outputs]
                constraints |= dict.fromkeys(infer_node(node, model.opset_imports))
                learned |= {
                    v for v, old in zip(node.outputs, before, strict=True) if tensor_info(v) != old
                }
        if not any(value.uses() for value in learned):
            break
    for node in model.graph.all_nodes() if strict else ():
        infer_node(node, model.opset_imports, strict=True)
    return list(constraints)


def infer_node(
    node: ir.Node, opsets: Mapping[str, int], *, strict: bool = False
) -> list[Constraint]:
    """Annotate one node's outputs from what is known of its inputs."""
    operator = store.find_operator(node.domain, node.op_type)
    with naming(node):
        if operator is None or operator.schema is None:
            _infer_standard_node(node, opsets, strict)
            return []
        context = operator.context_of(node)
        for value, info in zip(node.outputs, operator.infer(context), strict=False):
            if strict:
                _require_agreement(value, info)
            _learn(value, info)
    return [Constraint(node.name or "", *pair) for pair in context.constraints]


def annotating(opset: int) -> Callable[[ir.Node], object]:
    """For an Emitter that rules write to: checks each new node, and infers its outputs at once."""

    def annotate(node: ir.Node) -> None:
        with naming(node):
            schema = lookup.schema(node.op_type, node.domain, None if node.domain else opset)
            schema.check_arity(node)
            schema.check_attributes(node)
        infer_node(node, {"": opset})

    return annotate


def contradict(first: Shape, second: Shape) -> bool:
    """Can no tensor have both shapes?"""
    if first is None or second is None:
        return False
    return len(first) != len(second) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first, second, strict=True)
    )


def _check_schema(node: ir.Node, opsets: Mapping[str, int]) -> bool:
    """Whether the node's operator has a schema of ours."""
    operator = store.find_operator(node.domain, node.op_type)
    if operator is None or operator.schema is None:
        return False
    with naming(node):
        schema = lookup.schema(node.op_type, node.domain, opsets.get(node.domain))
        # Lowering adds attributes of its own, such as the format's version.
        schema.check(node, allow_other_attributes=node.domain == DOMAIN)
    return True


def _require_agreement(value: ir.Value, info: TensorInfo) -> None:
    dtype = dtype_name(value)
    if dtype and info.dtype and dtype != info.dtype:
        raise TypeError(f"{value.name!r} is declared {dtype}, but is {info.dtype}")
    if contradict(shape_of(value), info.shape):
        found = shape_text(ir.Value(shape=ir.Shape(info.shape or ())))
        raise ValueError(f"{value.name!r} is declared {shape_text(value)}, but is {found}")


def _learn(value: ir.Value, info: TensorInfo) -> None:
    """Add to what is known. What the model declares stands, but a number replaces a symbol."""
    if value.type is None and info.dtype:
        value.type = ir.TensorType(onnx_type(info.dtype))
    known = shape_of(value)
    if info.shape is None or info.shape == known or dtype_name(value) is None:
        return
    if known is None:
        value.shape = ir.Shape(info.shape)
    elif len(known) == len(info.shape):
        value.shape = ir.Shape(
            new if old is None or (isinstance(old, str) and isinstance(new, int)) else old
            for old, new in zip(known, info.shape, strict=True)
        )


def _learn_proto(value: ir.Value, type_proto: onnx.TypeProto, strict: bool = False) -> None:
    tensor = type_proto.tensor_type
    if not tensor.elem_type:
        return
    inferred = ir.Value(type=ir.TensorType(ir.DataType(tensor.elem_type)))
    shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    info = TensorInfo(dtype_name(inferred), shape)
    if strict:
        _require_agreement(value, info)
    _learn(value, info)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # onnx invents these names anew on each pass, so they would collide with one another.
    return None if dim.dim_param.startswith("unk__") else dim.dim_param or None


def _infer_standard_node(node: ir.Node, opsets: Mapping[str, int], strict: bool = False) -> None:
    if not onnx.defs.has(node.op_type, node.domain):
        return
    given = [value for value in node.inputs if value is not None]
    if any(dtype_name(value) is None for value in given) or any(True for _ in subgraphs(node)):
        return
    # Positional names, since new values may have none yet.
    proto = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
    proto.input.extend("" if value is None else f"i{i}" for i, value in enumerate(node.inputs))
    proto.output.extend(f"o{i}" for i in range(len(node.outputs)))
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    types, data = {}, {}
    for name, value in zip(filter(None, proto.input), given, strict=True):
        assert value.dtype is not None
        types[name] = onnx.helper.make_tensor_type_proto(value.dtype, shape_of(value))
        tensor = constant_tensor(value)
        if tensor is not None and tensor.size <= _LARGEST_SHAPE_CONSTANT:
            data[name] = ir.serde.serialize_tensor(_in_memory(tensor))
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
        imports = [onnx.helper.make_opsetid(*item) for item in opsets.items()]
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, proto, types, data, opset_imports=imports
        )
    except _ONNX_ERRORS as error:
        if strict:
            shapes = ", ".join(shape_text(value) for value in given)
            reason = re.sub(r"^\[\w+\] ", "", str(error))
            raise ValueError(f"{reason} (its inputs are {shapes})") from None
        return  # at load, judging standard nodes is ONNX Runtime's job
    for name, value in zip(proto.output, node.outputs, strict=True):
        if name in inferred:
            _learn_proto(value, inferred[name], strict)


def _in_memory(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
    if isinstance(tensor, ir.ExternalTensor):
        return ir.Tensor(tensor.numpy().copy(), tensor.dtype, name=tensor.name)
    return tensor


@contextmanager
def _without_weights(model: ir.Model) -> Iterator[None]:
    """onnx sees neither weights, which would be copied, nor defaults that a feed can override."""
    held = {v: v.const_value for graph in model.graphs() for v in graph.initializers.values()}
    for value, tensor in held.items():
        assert tensor is not None
        if tensor.size <= _LARGEST_SHAPE_CONSTANT and not value.is_graph_input():
            value.const_value = _in_memory(tensor)
        else:
            shape = ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor("-", 0, 0, tensor.dtype, shape=shape, name="-")
    try:
        yield
    finally:
        for value, tensor in held.items():
            value.const_value = tensor


def _infer_with_onnx(model: ir.Model) -> None:
    with _without_weights(model):
        proto = serialize(model)
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    except _ONNX_ERRORS:
        for node in model.graph.all_nodes():  # one bad node must not blind us to the others
            _infer_standard_node(node, model.opset_imports)
        return
    _learn_graph(model.graph, inferred.graph)


def _learn_graph(graph: ir.Graph, proto: onnx.GraphProto) -> None:
    types = {info.name: info.type for info in (*proto.input, *proto.value_info, *proto.output)}
    for value in (*graph.inputs, *(output for node in graph for output in node.outputs)):
        if value.name in types:
            _learn_proto(value, types[value.name])
    for node, node_proto in zip(graph, proto.node, strict=True):
        for attribute in node_proto.attribute:
            if attribute.HasField("g"):
                _learn_graph(node.attributes[attribute.name].as_graph(), attribute.g)
