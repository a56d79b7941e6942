"""A quantised embedding table that is the output layer too, and is dequantised whole on each run.

Its codes less their zero point are whole numbers, which float16 holds exactly.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from opwright.graph import edit, shapes
from opwright.graph.route import choose
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.options import Options
from opwright.registry.values import all_nodes, dtype_name, input_of, made_by, operand, rank_of
from opwright.rewrite.constants import constant_tensor, is_fixed, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.patterns import swaps_last_two

_ELEMENTS_AT_ONCE = 1 << 16


class _Tied(NamedTuple):
    codes: ir.Value
    zero: float
    scale: float
    transposed: bool
    nodes: list[ir.Node]
    """Between the codes and the product, the last first."""


def multiply_by_tied_tables(model: ir.Model, options: Options) -> None:
    opset = edit.new_emitter(model).opset
    halves: dict[tuple[ir.Value, float], ir.Value] = {}
    for node in list(all_nodes(model.graph)):
        if node.op_identifier() != ("", "MatMul", "") or not (tied := _tied_table(node)):
            continue
        if choose(model, node, options).is_users:
            continue
        key = tied.codes, tied.zero
        if key not in halves or not halves[key].is_initializer():
            halves[key] = _centred(*key)
        g = Emitter(opset, shapes.annotating(opset))
        result = g.Gemm(
            operand(node), halves[key], domain=DOMAIN, alpha=tied.scale, transB=int(tied.transposed)
        )
        if isinstance(choose(model, g.nodes[-1], options, node.graph).backend, NativeBackend):
            edit.replace(model, [node, *tied.nodes], node.outputs, g, [result])
        else:
            edit.discard(g.nodes)
            edit.release(halves[key])


def _tied_table(product: ir.Node) -> _Tied | None:
    """ONNX Runtime reads weights with a scale of their own as they are, and static QDQ's too."""
    a, b = operand(product), operand(product, 1)
    if dtype_name(a) != "float32" or is_fixed(a) or made_by(a, "DequantizeLinear"):
        return None
    floats, after = _untransposed(b)
    if not (node := made_by(floats, "DequantizeLinear")):
        return None
    codes, before = _untransposed(operand(node))
    scale, zero = scalar(input_of(node, 1)), scalar(node.inputs[2]) if input_of(node, 2) else 0.0
    is_tied = any(
        other is not node and other.op_type == node.op_type and other.graph is node.graph
        for other in operand(node, 1).consumers()
    )
    is_matrix = constant_tensor(codes) is not None and rank_of(codes) == 2
    if not (is_tied and is_matrix and dtype_name(codes) in ("int8", "uint8")):
        return None
    if scale is None or zero is None:
        return None
    return _Tied(codes, zero, scale, len(before) != len(after), [*after, node, *before])


def _untransposed(value: ir.Value) -> tuple[ir.Value, list[ir.Node]]:
    node = made_by(value, "Transpose")
    if node and swaps_last_two(node, rank=2):
        return operand(node), [node]
    return value, []


def _centred(codes: ir.Value, zero: float) -> ir.Value:
    tensor = constant_tensor(codes)
    assert tensor is not None and codes.graph is not None
    # NumPy looks a float16 up far faster than it converts one.
    levels = (np.arange(256, dtype="uint8").view(tensor.dtype.numpy()) - zero).astype("float16")

    def read() -> ir.TensorProtocol:
        stored = tensor.numpy().view("uint8").ravel()
        result = np.empty(stored.shape, "float16")
        for at in range(0, stored.size, _ELEMENTS_AT_ONCE):
            part = slice(at, at + _ELEMENTS_AT_ONCE)
            levels.take(stored[part], out=result[part], mode="wrap")
        return ir.Tensor(result.reshape(tensor.shape.numpy()))

    half = ir.LazyTensor(read, ir.DataType.FLOAT16, ir.Shape(tensor.shape.numpy()))
    return edit.new_constant(codes.graph, half, f"{codes.name}/f16")
