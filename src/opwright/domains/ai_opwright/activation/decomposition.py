import onnx_ir as ir

from opwright.domains.ai_opwright.activation.reference import TANH_CUBIC, TANH_LINEAR
from opwright.domains.standard.gelu.spellings import emit_gelu
from opwright.rewrite.emitter import Emitter


def emit_activation(
    g: Emitter, z: ir.Value, like: ir.Value, activation: str, slope: float
) -> ir.Value:
    """In standard nodes, with constants of ``like``'s type."""
    if activation in ("", "relu"):
        return g.Relu(z) if activation else z
    if activation == "gelu":
        return emit_gelu(g, z, like)
    if activation == "silu":
        return g.Mul(z, g.Sigmoid(z if slope == 1 else g.Mul(z, g.constant_like(slope, like))))
    if g.opset >= 20:
        return g.Gelu(z, approximate="tanh")
    cubic, linear, one, half = (g.constant_like(c, like) for c in (TANH_CUBIC, TANH_LINEAR, 1, 0.5))
    inner = g.Mul(g.Add(z, g.Mul(g.Mul(g.Mul(z, z), z), cubic)), linear)
    return g.Mul(g.Mul(z, half), g.Add(g.Tanh(inner), one))


def emit_epilogue(
    g: Emitter,
    total: ir.Value,
    like: ir.Value,
    activation: str,
    slope: float,
    residual: ir.Value | None,
    gated: int,
) -> ir.Value:
    """What a product does after its bias."""
    total = emit_activation(g, total, like, activation, slope)
    return total if residual is None else (g.Mul if gated else g.Add)(total, residual)


def decompose(
    g: Emitter, x: ir.Value, bias: ir.Value | None = None, *, activation: str, slope: float
) -> ir.Value:
    return emit_activation(g, x if bias is None else g.Add(x, bias), x, activation, slope)
