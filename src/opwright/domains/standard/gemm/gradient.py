import onnx_ir as ir

from opwright.registry.values import shape_of
from opwright.rewrite.backward import Backward


def gradient(
    g: Backward,
    dy: ir.Value,
    a: ir.Value,
    b: ir.Value,
    c: ir.Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> list[ir.Value | None]:
    if (shape := shape_of(a)) is not None and len(shape) != 2:
        raise ValueError("its gradient needs an A of rank 2; use MatMul and Add for other ranks")

    def product(left: ir.Value, flip_left: int, right: ir.Value, flip_right: int) -> ir.Value:
        return g.Gemm(left, right, alpha=alpha, transA=int(flip_left), transB=int(flip_right))

    da = product(b, transB, dy, True) if transA else product(dy, False, b, not transB)
    db = product(dy, True, a, transA) if transB else product(a, not transA, dy, False)
    if c is None:
        return [da, db, None]
    dc = g.unbroadcast(dy, c)
    return [da, db, dc if beta == 1 else g.Mul(dc, beta)]
