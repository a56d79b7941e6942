"""What ONNX Runtime would fuse into a MatMul of its own, so that it costs no pass beside ours."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, shape_of
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated, fixed_scalar

_BETTER_IN_THE_EPILOGUE = ("Add", "BiasGelu", "Gelu")


def _matmul(op: Any, a: Any = None) -> Any:
    return op.MatMul(Var("a") if a is None else a, Var("b"), _outputs=["product"])


def _before(op_type: str, op: Any) -> Any:
    factor = [] if op_type == "Transpose" else [Var("factor")]
    return _matmul(op, getattr(op, op_type)(Var("a"), *factor))


def _after(op_type: str, op: Any) -> Any:
    return getattr(op, op_type)(_matmul(op), Var("factor"))


def _after_ours(op_type: str, op: Any) -> Any:
    return getattr(op, op_type)(op.Gemm(Var("a"), Var("b"), _domain=DOMAIN), Var("factor"))


def _alpha(match: Match) -> float:
    factor = fixed_scalar(match["factor"], 0)
    # Far from 1, the sums could leave float32's range where the model's do not.
    if not 2.0**-20 <= abs(factor) <= 2.0**20:
        raise Refusal(f"a factor of {factor:g} is too far from 1 to be applied last")
    return float(np.float32(1 / factor if match.has("Div") else factor))


def _as_gemm(g: Emitter, match: Match) -> ir.Value:
    """Our Gemm takes an A of any rank."""
    rank = len(shape_of(match["a"]) or ())
    if len(shape_of(match["b"]) or ()) != 2 or rank < 2:
        raise Unrelated("these are not known to be matrices")
    if match.nodes[0].op_type == "MatMul" and any(
        reader.op_type in _BETTER_IN_THE_EPILOGUE for reader in match.outputs[0].consumers()
    ):
        raise Unrelated("what follows gains more")
    if match.has("Gemm"):
        attributes = attribute_values(match.node("Gemm"))
        if attributes.get("activation"):
            raise Unrelated("the activation comes between")
        attributes["alpha"] = attributes.get("alpha", 1.0) * _alpha(match)
        return g.Gemm(match["a"], match["b"], domain=DOMAIN, **attributes)
    if not match.has("Transpose"):
        return g.Gemm(match["a"], match["b"], domain=DOMAIN, alpha=_alpha(match))
    order = match.node("Transpose").attributes.get_ints("perm", range(rank)[::-1])
    if list(order) != [*range(rank - 2), rank - 1, rank - 2]:
        raise Unrelated("it does not swap the last two axes")
    return g.Gemm(match["a"], match["b"], domain=DOMAIN, transA=1)


def _with_residual(g: Emitter, match: Match) -> ir.Value:
    shape = shape_of(match["residual"])
    if is_fixed(match["residual"]):
        raise Unrelated("a constant is a bias")
    if shape is None or None in shape or shape != shape_of(match["product"]):
        raise Unrelated("what is added is not known to have the product's shape")
    return g.MatMul(match["a"], match["b"], match["residual"], domain=DOMAIN)


FUSIONS = (
    Fusion(
        "matmul_scale",
        [
            partial(place, op_type)
            for place in (_before, _after, _after_ours)
            for op_type in ("Mul", "Div")
        ],
        _as_gemm,
        lowering=True,
    ),
    Fusion("matmul_transposed_input", [partial(_before, "Transpose")], _as_gemm, lowering=True),
    Fusion(
        "matmul_residual",
        [lambda op: op.Add(_matmul(op), Var("residual"))],
        _with_residual,
        lowering=True,
    ),
)
