"""The slopes of the exact GELU and of its tanh form."""

import math

import onnx_ir as ir

from opwright.rewrite.backward import Backward

# Beyond this the slope is 0 or 1 even in float64. Clipping keeps inf * 0 out of it.
_SATURATED = 40
_CUBIC = 0.044715


def gelu_slope(g: Backward, z: ir.Value) -> ir.Value:
    """The normal distribution's cdf(z) + z * pdf(z)."""
    z = g.Clip(z, -_SATURATED, _SATURATED)
    cdf = g.Add(g.Mul(g.Erf(g.Mul(z, math.sqrt(0.5))), 0.5), 0.5)
    pdf = g.Mul(g.Exp(g.Mul(g.Mul(z, z), -0.5)), 1 / math.sqrt(2 * math.pi))
    return g.Add(cdf, g.Mul(z, pdf))


def _tanh_form_slope(g: Backward, z: ir.Value) -> ir.Value:
    """That form is z * sigmoid(u), with u a cubic in z."""
    z = g.Clip(z, -_SATURATED, _SATURATED)
    scale, square = 2 * math.sqrt(2 / math.pi), g.Mul(z, z)
    gate = g.Sigmoid(g.Mul(z, g.Add(g.Mul(square, scale * _CUBIC), scale)))
    du = g.Add(g.Mul(square, 3 * scale * _CUBIC), scale)
    return g.Mul(gate, g.Add(g.Mul(g.Mul(z, du), g.Sub(1, gate)), 1))


def gradient(g: Backward, dy: ir.Value, x: ir.Value, approximate: str = "none") -> ir.Value:
    return g.Mul(dy, _tanh_form_slope(g, x) if approximate == "tanh" else gelu_slope(g, x))
