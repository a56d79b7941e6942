"""What ``precision="fp16"`` and ``"bf16"`` change in a graph, beside the kernels."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.outline import SMALLEST_WEIGHT
from opwright.graph.route import Choice
from opwright.graph.shapes.contents import RESHAPING
from opwright.registry.backends import NativeBackend
from opwright.registry.node_types import node_types
from opwright.registry.options import Options
from opwright.registry.values import dtype_name, is_kept_exact, operand
from opwright.rewrite.constants import constant_tensor

# Below the first, most weights would be subnormal, and lose more than float16's usual rounding.
_HALF_RANGE = 2.0**-10, 65504.0


def store_weights_half(model: ir.Model, choices: Mapping[ir.Node, Choice]) -> list[str]:
    """Round the weights of our products, and embedding tables, to float16. Returns the notes."""
    halves: dict[ir.Value, ir.Value | None] = {}
    for node, choice in choices.items():
        if is_kept_exact(node):
            continue
        is_table = node.op_identifier() == ("", "Gather", "") and not choice.is_ours
        native = choice.backend if isinstance(choice.backend, NativeBackend) else None
        for index in (0,) if is_table else native.half_inputs if native else ():
            weights = operand(node, index)
            tensor = constant_tensor(weights)
            if tensor is None or dtype_name(weights) != "float32":
                continue
            if is_table and (tensor.nbytes <= SMALLEST_WEIGHT or len(tensor.shape) != 2):
                continue
            if weights not in halves:
                halves[weights] = _rounded(weights, tensor)
            if (half := halves[weights]) is not None:
                node.replace_input_with(index, half)
                edit.prune(edit.release(weights))
                if is_table:
                    _widen_result(model, node)
    kept = sum(half is None for half in halves.values())
    note = f"precision='fp16' stores {len(halves) - kept} weight tensors in float16"
    return [f"{note}; {kept} stay float32, whose range they need." if kept else f"{note}."]


def _rounded(weights: ir.Value, tensor: ir.TensorProtocol) -> ir.Value | None:
    array = tensor.numpy()
    largest = max(array.max(initial=0), -array.min(initial=0))
    if not (largest == 0 or _HALF_RANGE[0] <= largest <= _HALF_RANGE[1]):
        return None
    half = ir.LazyTensor(
        lambda: ir.Tensor(np.ascontiguousarray(tensor.numpy(), "float16")),
        ir.DataType.FLOAT16,
        ir.Shape(tensor.shape.numpy()),
    )
    assert weights.graph is not None
    return edit.new_constant(weights.graph, half, f"{weights.name}/f16")


def _widen_result(model: ir.Model, node: ir.Node) -> None:
    result = node.outputs[0]
    wide = edit.insert_cast(model, result, ir.DataType.FLOAT)
    cast, name = wide.producer(), wide.name
    assert cast is not None
    edit.redirect(result, wide)
    cast.replace_input_with(0, result)
    wide.name, result.name = result.name, name
    result.dtype = ir.DataType.FLOAT16


def pass_bfloat16(
    model: ir.Model, choices: Mapping[ir.Node, Choice], options: Options
) -> list[str]:
    """Let a node write bfloat16 where all its readers would round to that. Returns the notes."""
    types = node_types()
    in_float32 = {
        node: choice.backend
        for node, choice in choices.items()
        if isinstance(choice.backend, NativeBackend)
        and node.graph is model.graph
        and dtype_name(node.outputs[0]) == "float32"
        and "float16" not in map(dtype_name, node.inputs)
    }
    narrowable = {
        node: types[node.op_type].narrow_inputs
        for node, backend in in_float32.items()
        if node.attributes.get_string("precision") == "bf16"
        and backend.kernel_of(node, options).endswith("_bf16")
    }
    if not narrowable:
        return []
    carried = {
        node: list(edit.through_views(node.outputs[0]))
        for node in in_float32
        if node in narrowable or types[node.op_type].narrows_output
    }

    def may_narrow(values: list[ir.Value], narrow: set[ir.Value]) -> bool:
        return not any(value.is_graph_output() for value in values) and all(
            (reader.op_type in RESHAPING and reader.outputs[0] in values)
            or (
                index in narrowable.get(reader, ())
                and all(reader.inputs[i] in narrow for i in narrowable[reader])
            )
            for value in values
            for reader, index in value.uses()
        )

    # A reader takes all its operands narrow or none, so one that cannot be takes others with it.
    while True:
        narrow = {value for values in carried.values() for value in values}
        kept = {node: values for node, values in carried.items() if may_narrow(values, narrow)}
        if len(kept) == len(carried):
            break
        carried = kept
    for value in narrow:
        value.type = ir.TensorType(ir.DataType.BFLOAT16)
    for node, inputs in narrowable.items():
        node.op_type += "_in" * (node.inputs[inputs[0]] in narrow)
    for node in carried:
        node.op_type += "_out"
    note = (
        f"{len(carried)} values pass between our nodes as bfloat16, to which they would be rounded."
    )
    return [note] if carried else []
