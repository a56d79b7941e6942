import onnx_ir as ir

from opwright.domains.ai_opwright.activation.decomposition import emit_epilogue
from opwright.registry.values import dtype_name
from opwright.rewrite.emitter import Emitter


def _by_row(
    g: Emitter, a: ir.Value, b: ir.Value, b_zero: ir.Value | None
) -> tuple[ir.Value, ir.Value]:
    """In floats, since ONNX Runtime's MatMulInteger takes no zero point for each row."""
    below = g.Relu(g.Neg(g.with_axes("ReduceMin", a, [-1])))
    above = g.Relu(g.with_axes("ReduceMax", a, [-1]))
    reach = g.Add(g.cast(below, "float64"), g.cast(above, "float64"))
    scale = g.Max(g.cast(g.Div(reach, 255), "float32"), 2.0**-126)
    zero = g.Round(g.Div(below, scale))
    centred = g.Min(g.Max(g.Round(g.Div(a, scale)), g.Neg(zero)), g.Sub(255, zero))
    weights = g.cast(b, "float32")
    weights = weights if b_zero is None else g.Sub(weights, g.cast(b_zero, "float32"))
    return g.MatMul(centred, weights), scale


def decompose(
    g: Emitter,
    a: ir.Value,
    b: ir.Value,
    a_zero: ir.Value | None,
    b_zero: ir.Value | None,
    a_scale: ir.Value | None,
    b_scale: ir.Value,
    bias: ir.Value | None = None,
    residual: ir.Value | None = None,
    a_range: ir.Value | None = None,
    *,
    activation: str,
    slope: float,
    gated: int,
    ranges: str,
) -> ir.Value:
    if dtype_name(a) == "float32" and ranges == "row":
        sums, a_scale = _by_row(g, a, b, b_zero)
    else:
        if dtype_name(a) == "float32":
            a, a_scale, a_zero = g.node("DynamicQuantizeLinear", a, outputs=3)
        sums = g.cast(g.MatMulInteger(a, b, a_zero, b_zero), "float32")
    total = g.Mul(sums, g.Mul(a_scale, b_scale))
    total = total if bias is None else g.Add(total, bias)
    return emit_epilogue(g, total, b_scale, activation, slope, residual, gated)
