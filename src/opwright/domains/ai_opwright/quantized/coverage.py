"""Which integer products run on our kernel."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from opwright.registry.backends import NativeBackend
from opwright.registry.options import Options
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.registry.values import dtype_name, input_of, shape_of, shape_text
from opwright.rewrite.constants import constant, constant_tensor, is_fixed

A, B, A_ZERO, B_ZERO, A_SCALE, B_SCALE, BIAS, RESIDUAL = range(8)
MERIT = "exact 32-bit sums, with the weights packed once"


def product_shape(context: ShapeContext) -> Shape:
    a, b = context.shape(A), context.shape(B)
    if not a or not b or len(b) != 2:
        return None
    context.require_equal(a[-1], b[0], "the inner dimensions of A and B")
    return *a[:-1], b[1]


def deepest(dtype: str, zero: ir.Value | None) -> int:
    """The depth up to which no sum can leave 32 bits."""
    limits, zeros = np.iinfo(dtype), np.zeros(1) if zero is None else constant(zero)
    reach = 255
    if zeros is not None and zeros.size:
        reach = max(int(zeros.max()) - limits.min, limits.max - int(zeros.min()))
    return (2**31 - 1) // (255 * reach)


def fits(value: ir.Value | None, columns: object = 1) -> bool:
    """Has it one number, or one for each column?"""
    shape = () if value is None else shape_of(value)
    return shape is not None and set(shape[:-1]) <= {1} and shape[-1:] in ((), (1,), (columns,))


def objection(
    b: ir.Value | None, of_a: list[ir.Value | None], zero: ir.Value | None, scale: ir.Value | None
) -> str | None:
    """``of_a`` are A's zero point and scale; the others are B's."""
    tensor, dtype = constant_tensor(b), dtype_name(b)
    if tensor is None or len(tensor.shape) != 2 or dtype not in ("int8", "uint8"):
        return "B is not a constant matrix of 8-bit codes"
    depth, columns = tensor.shape.numpy()
    for value, count in (*((v, 1) for v in of_a), (zero, columns), (scale, columns)):
        if value is not None and not fits(value, count):
            wanted = "one number" + " or one for each column" * (count > 1)
            return f"{value.name!r} has shape {shape_text(value)}, and the kernel takes {wanted}"
    if depth > (limit := deepest(dtype, zero)):
        return f"its sums run over {depth} terms, and could overflow 32 bits beyond {limit}"
    return None


def declines(node: ir.Node) -> str | None:
    if all(map(is_fixed, node.inputs)):
        return "its inputs are constant, so ONNX Runtime computes it once, at load"
    b, a_zero, b_zero, a_scale, b_scale = (input_of(node, index) for index in range(B, BIAS))
    return objection(b, [a_zero, a_scale], b_zero, b_scale)


@dataclass(frozen=True, kw_only=True)
class IntegerBackend(NativeBackend):
    def configure(self, node: ir.Node, options: Options) -> str | None:
        features = " and ".join(self.facts_of(node, options).features)
        path = f"on {features}" if features else "without a dot-product instruction"
        by_row = node.attributes.get_string("ranges") == "row"
        return f"{path}, with a range for each row" if by_row else path


def backends(op_type: str) -> tuple[IntegerBackend]:
    return (IntegerBackend(name="simd", op_type=op_type, merit=MERIT, declines=declines),)
