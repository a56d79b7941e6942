"""Computes at load what follows from constants, but never makes the model much larger."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from opwright.dtypes import HALF_TYPES, Array
from opwright.graph import edit, host
from opwright.graph.outline import SMALLEST_WEIGHT
from opwright.graph.shapes import Inference
from opwright.graph.shapes.contents import RESHAPING
from opwright.registry import store
from opwright.registry.values import all_nodes, dtype_name, has_subgraphs, shape_of
from opwright.rewrite.constants import constant_tensor, is_fixed, mark_fixed

_RANDOM = frozenset(
    """Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike""".split()  # noqa: SIM905
)
# ONNX Runtime has kernels that read quantised weights as they are.
_QUANTISING = ("DequantizeLinear", "QuantizeLinear")
_LAZY = (*RESHAPING, "Transpose", "Cast")
_EXACT_IN_HALF = (*_LAZY, "Concat", "Gather", "Slice", "Split")
_LARGEST_STEP = 1 << 31
_FAILURES: tuple[type[Exception], ...] = (ValueError, *host.ORT_ERRORS)


def fold_known(nodes: Iterable[ir.Node], inference: Inference, weights: bool) -> None:
    """Replace the small values that inference has worked out. Takes the last node first.

    Without ``weights``, floats stay: someone may ask for their gradient.
    """
    for node in nodes:
        result = node.outputs[0]
        array = inference.fact(result).fixed
        if array is None or result.is_graph_output() or not edit.is_read(result):
            continue
        if weights or "float" not in array.dtype.name:
            edit.make_constant(result, ir.Tensor(np.array(array, order="C")))


def size_in_bytes(value: ir.Value) -> float:
    """Infinite where it is not known."""
    shape = shape_of(value)
    sizes = [size for size in shape or () if isinstance(size, int)]
    if tuple(sizes) != shape or value.dtype is None or dtype_name(value) in (None, "string"):
        return math.inf
    return math.prod(sizes) * value.dtype.itemsize


def is_worth_storing(node: ir.Node) -> bool:
    """For a node of constants: are its results exact as constants, and no larger than those?"""
    if any(value.is_graph_output() or dtype_name(value) in HALF_TYPES for value in node.outputs):
        return False
    stored = sum(map(size_in_bytes, filter(None, node.inputs)))
    return sum(map(size_in_bytes, node.outputs)) <= max(stored, SMALLEST_WEIGHT)


def fold_weights(model: ir.Model, may_change: Callable[[ir.Node], bool]) -> list[ir.Node]:
    """Fold what is small, or what a kernel of ours may read. ONNX Runtime folds the rest itself."""
    foldable = _foldable_nodes(model, may_change)
    allowance: dict[ir.Value, float] = {}
    computed: dict[ir.Node, None] = {}
    small = []
    for value in [value for node in foldable for value in node.outputs]:
        outside = [reader for reader in value.consumers() if reader not in foldable]
        if not outside or value.is_graph_output():
            continue
        if size_in_bytes(value) <= SMALLEST_WEIGHT:
            small.append(value)
        elif any(map(_has_kernel, outside)) and _draw(allowance, value, foldable):
            computed |= _fold(model, [value], foldable)
    return list(computed | _fold(model, small, foldable))


def _foldable_nodes(model: ir.Model, may_change: Callable[[ir.Node], bool]) -> dict[ir.Node, int]:
    """With their positions. Nodes that compute the same become one."""
    foldable: dict[ir.Node, int] = {}
    seen: dict[Hashable, ir.Node] = {}
    for node in list(all_nodes(model.graph)):
        if not may_change(node) or not all(map(is_fixed, node.inputs)):
            continue
        if node.op_type in _RANDOM or has_subgraphs(node):
            continue
        for value in node.outputs:
            mark_fixed(value)
        ready = all(
            v is None or v.producer() in foldable or constant_tensor(v) for v in node.inputs
        )
        # Half-precision arithmetic must not be rounded, so it waits until it is float32.
        half = any(dtype_name(value) in HALF_TYPES for value in node.outputs)
        if (
            not ready
            or node.op_type in _QUANTISING
            or (half and node.op_type not in _EXACT_IN_HALF)
        ):
            continue
        if max(map(size_in_bytes, node.outputs)) > _LARGEST_STEP:
            continue
        twin = seen.setdefault(computation(node), node)
        if twin is node or len(node.outputs) > 1 or node.outputs[0].is_graph_output():
            foldable[node] = len(foldable)
        else:
            edit.redirect(node.outputs[0], twin.outputs[0])
            edit.prune([node])
    return foldable


def computation(node: ir.Node) -> Hashable:
    """Equal for standard nodes that apply one operator in the same way to the same values."""
    attributes = (ir.serde.serialize_attribute(a) for a in node.attributes.values())
    spelled = tuple(attribute.SerializeToString() for attribute in attributes)
    return node.graph, node.op_type, tuple(map(_identity, node.inputs)), spelled


def _identity(value: ir.Value | None) -> Hashable:
    tensor = constant_tensor(value)
    if tensor is None or tensor.size > 16 or tensor.dtype == ir.DataType.STRING:
        return value
    return tensor.dtype, tensor.shape.numpy(), tensor.tobytes()


def _has_kernel(node: ir.Node) -> bool:
    operator = store.find_operator(node.domain, node.op_type)
    return operator is not None and bool(operator.backends)


def _ancestry(
    values: Iterable[ir.Value], foldable: Collection[ir.Node]
) -> tuple[set[ir.Node], list[ir.Value]]:
    """The nodes that compute these values, and the stored tensors that they start from."""
    nodes, roots, pending = set(), dict[ir.Value, None](), list(values)
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None or node not in foldable:
            roots[value] = None
        elif node not in nodes:
            nodes.add(node)
            pending += filter(None, node.inputs)
    return nodes, list(roots)


def _draw(allowance: dict[ir.Value, float], value: ir.Value, foldable: Collection[ir.Node]) -> bool:
    """Each stored byte may become one folded byte."""
    roots, needed = _ancestry([value], foldable)[1], size_in_bytes(value)
    left = [allowance.setdefault(root, size_in_bytes(root)) for root in roots]
    if sum(left) < needed:
        return False
    for root, own in zip(roots, left, strict=True):
        allowance[root], needed = own - min(own, needed), needed - min(own, needed)
    return True


def _fold(
    model: ir.Model, values: Sequence[ir.Value], foldable: dict[ir.Node, int]
) -> dict[ir.Node, None]:
    eager = []
    for value in values:
        if (tensor := _lazily(value, foldable)) is None:
            eager.append(value)
        else:
            edit.make_constant(value, tensor)
    if not eager:
        return {}
    nodes, roots = _ancestry(eager, foldable)
    ordered = sorted(nodes, key=foldable.__getitem__)
    try:
        arrays = _computed(model, ordered, roots, eager)
    except _FAILURES:
        return {}  # it lacks a kernel, or the nodes are wrong and may never run
    for value, array in zip(eager, arrays, strict=True):
        edit.make_constant(value, ir.tensor(array))
    return dict.fromkeys(ordered)


def _lazily(value: ir.Value, foldable: Collection[ir.Node]) -> ir.TensorProtocol | None:
    """A weight that is only rearranged or narrowed is read when its turn comes."""
    nodes, source = [], value
    while (node := source.producer()) is not None and node in foldable:
        assert node.inputs[0] is not None
        source = node.inputs[0]
        narrows = dtype_name(source) == "float32" and dtype_name(node.outputs[0]) in HALF_TYPES
        if node.op_type not in _LAZY or (node.op_type == "Cast" and not narrows):
            return None
        nodes.append(node)
    stored = constant_tensor(source)
    if stored is None or stored.dtype.bitwidth < 8 or value.dtype is None or value.shape is None:
        return None
    steps = [
        (node.op_type == "Transpose", node.attributes.get_ints("perm"), shape_of(out), out.dtype)
        for node in reversed(nodes)
        for out in node.outputs
    ]

    def read() -> ir.TensorProtocol:
        array = stored.numpy()
        for transposes, order, shape, dtype in steps:
            assert dtype is not None
            array = array.transpose(order) if transposes else array.reshape(shape)  # type: ignore[arg-type]
            with np.errstate(over="ignore"):
                array = array.astype(dtype.numpy(), copy=False)
        return ir.Tensor(np.asarray(array, order="C"))

    return ir.LazyTensor(read, value.dtype, ir.Shape(value.shape.numpy()))


def _computed(
    model: ir.Model, nodes: list[ir.Node], roots: list[ir.Value], results: list[ir.Value]
) -> list[Array]:
    """By ONNX Runtime, so that the bits are those that the model would have given."""
    names: dict[ir.Value | None, str] = {None: ""}
    for value in (*roots, *(output for node in nodes for output in node.outputs)):
        names[value] = (value.name and f"v{len(names)}") or ""
    graph, feeds = onnx.GraphProto(name="constants"), {}
    for root in roots:
        tensor = constant_tensor(root)
        assert tensor is not None
        feeds[names[root]] = np.asarray(tensor.numpy())
        graph.input.append(onnx.helper.make_tensor_value_info(names[root], tensor.dtype, None))
    for node in nodes:
        graph.node.add(
            op_type=node.op_type,
            input=[names[value] for value in node.inputs],
            output=[names[value] for value in node.outputs],
            attribute=map(ir.serde.serialize_attribute, node.attributes.values()),
        )
    graph.output.extend(onnx.ValueInfoProto(name=names[value]) for value in results)
    imports = [onnx.helper.make_opsetid("", model.opset_imports[""])]
    proto = onnx.ModelProto(ir_version=model.ir_version, opset_import=imports, graph=graph)
    arrays: list[Array] = host.open_plain(proto.SerializeToString()).run(None, feeds)
    if [array.dtype.name for array in arrays] != list(map(dtype_name, results)):
        raise ValueError("NumPy lacks the type")
    return arrays
