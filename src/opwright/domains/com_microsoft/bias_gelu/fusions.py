"""Add, then the exact GELU."""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.com_microsoft.bias_gelu.arrays import DTYPES
from opwright.domains.standard.gelu.spellings import check_exact_gelu, gelu_patterns
from opwright.registry.emitter import Emitter
from opwright.registry.fusion import Fusion, Match, Refusal
from opwright.registry.values import dtype_name, last_dim, shape_of


def _biased(op: Any) -> Any:
    return op.Add(Var("x"), Var("bias"))


def _check(match: Match) -> None:
    x, bias = match["x"], match["bias"]
    check_exact_gelu(match, rank=len(shape_of(x) or (None,)))
    shape = shape_of(bias)
    if shape is None or len(shape) != 1:
        shapes = " and ".join(
            "unknown" if s is None else str(list(s)) for s in (shape_of(x), shape)
        )
        raise Refusal(f"the bias must have rank 1, but the shapes added are {shapes}")
    # Equal symbols are only a promise, which Add would forgive by broadcasting a length of 1.
    if not isinstance(shape[0], int) or shape[0] != last_dim(x):
        raise Refusal(
            f"the bias's length, {shape[0]}, is not provably the last dimension, {last_dim(x)}"
        )
    if dtype_name(bias) not in DTYPES:
        raise Refusal(f"BiasGelu does not take {dtype_name(bias)}")


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    return g.BiasGelu(match["x"], match["bias"], domain="com.microsoft")


FUSIONS = (Fusion("add_gelu", gelu_patterns(_biased), _rewrite, _check),)
