import onnx_ir as ir

from opwright.registry.values import shape_of
from opwright.rewrite.backward import Backward


def _transposed(g: Backward, x: ir.Value, rank: int) -> ir.Value:
    return g.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])


def gradient(g: Backward, dy: ir.Value, a: ir.Value, b: ir.Value) -> list[ir.Value]:
    a_shape, b_shape = shape_of(a), shape_of(b)
    if b_shape is not None and len(b_shape) == 2:
        # One product over all the rows, rather than one per batch and then their sum.
        db = g.Gemm(g.as_matrix(a), g.as_matrix(dy), transA=1)
        return [g.MatMul(dy, _transposed(g, b, 2)), db]
    if a_shape is None or b_shape is None:
        raise ValueError("its gradient needs the ranks of A and B; declare them in value_info")
    # A vector stands for a column on the right, and for a row on the left.
    left, right = a, b
    if len(b_shape) == 1:
        right, dy = g.Unsqueeze(b, [1]), g.Unsqueeze(dy, [-1])
    if len(a_shape) == 1:
        left, dy = g.Unsqueeze(a, [0]), g.Unsqueeze(dy, [-2])
    da = g.unbroadcast(g.MatMul(dy, _transposed(g, right, max(len(b_shape), 2))), left)
    db = g.unbroadcast(g.MatMul(_transposed(g, left, max(len(a_shape), 2)), dy), right)
    return [da if left is a else g.Squeeze(da, [0]), db if right is b else g.Squeeze(db, [1])]
