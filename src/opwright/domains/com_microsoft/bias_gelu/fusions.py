"""A bias, added by an Add or inside a Gemm, and then the exact GELU."""

import math
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.com_microsoft.bias_gelu.arrays import DTYPES
from opwright.domains.standard.gelu.spellings import (
    check_exact_gelu,
    gelu_patterns,
    tanh_gelu_patterns,
)
from opwright.registry.shape_rule import Dim
from opwright.registry.values import attribute_values, dtype_name, shape_of, shape_text
from opwright.rewrite.constants import constant_tensor, last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated


def _add(op: Any) -> Any:
    return op.Add(Var("x"), Var("bias"))


def _gemm(op: Any) -> Any:
    return op.Gemm(Var("a"), Var("b"), Var("bias"))


def _check_bias(bias: ir.Value, width: Dim) -> None:
    shape = shape_of(bias)
    if shape is None or len(shape) != 1:
        raise Refusal(f"the bias must have rank 1, but {bias.name!r} has shape {shape_text(bias)}")
    # Equal symbols are only a promise, which Add would forgive by broadcasting a length of 1.
    if not isinstance(shape[0], int) or shape[0] != width:
        raise Refusal(
            f"the bias has shape {shape_text(bias)}, and its length is not provably "
            f"the last dimension, {'which is unknown' if width is None else width}"
        )
    if dtype_name(bias) not in DTYPES:
        raise Refusal(f"BiasGelu does not take {dtype_name(bias)}")


def _unlike_a_bias(value: ir.Value) -> tuple[float, bool]:
    shape = shape_of(value)
    return math.inf if shape is None else len(shape), constant_tensor(value) is None


def _check_add(match: Match) -> None:
    x, bias = match["x"], match["bias"]
    if _unlike_a_bias(bias) > _unlike_a_bias(x):
        raise Unrelated("the other operand is the bias")
    check_exact_gelu(match, rank=len(shape_of(x) or (None,)))
    _check_bias(bias, last_dim(x))


def _from_add(g: Emitter, match: Match) -> ir.Value:
    return g.BiasGelu(match["x"], match["bias"], domain="com.microsoft")


def _check_gemm(match: Match) -> None:
    gemm = match.node("Gemm")
    check_exact_gelu(match, rank=2)
    _check_bias(match["bias"], last_dim(gemm.outputs[0]))
    if gemm.attributes.get_float("beta", 1.0) != 1:
        raise Refusal("the Gemm scales its bias by beta")


def _from_gemm(g: Emitter, match: Match) -> ir.Value:
    if g.opset < 11:
        raise Refusal("before opset 11 a Gemm cannot do without its bias")
    product = g.Gemm(match["a"], match["b"], **attribute_values(match.node("Gemm")))
    return g.BiasGelu(product, match["bias"], domain="com.microsoft")


FUSIONS = (
    Fusion("add_gelu", gelu_patterns(_add) + tanh_gelu_patterns(_add), _from_add, _check_add),
    Fusion(
        "gemm_bias_gelu", gelu_patterns(_gemm) + tanh_gelu_patterns(_gemm), _from_gemm, _check_gemm
    ),
)
