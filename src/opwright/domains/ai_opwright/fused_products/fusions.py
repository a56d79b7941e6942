"""Moves the bias and the GELU after a matrix product into its epilogue."""

from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.standard.gelu.spellings import check_exact_gelu, gelu_patterns
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, shape_of
from opwright.rewrite.constants import constant_tensor, last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal


def _matmul(op: Any) -> Any:
    return op.MatMul(Var("a"), Var("b"))


def _gemm(op: Any) -> Any:
    return op.Gemm(Var("a"), Var("b"), _allow_other_inputs=True)


def _least_rank(value: ir.Value) -> int:
    shape = shape_of(value)
    if shape is not None:
        return len(shape)
    product = value.producer()
    assert product is not None
    if product.op_type == "Gemm":
        return 2
    return 0 if last_dim(value) is None else 1


def _check_bias(match: Match) -> None:
    product = _product(match).outputs[0]
    shape, width = shape_of(match["bias"]), last_dim(product)
    if not shape or not isinstance(width, int) or shape != (*[1] * (len(shape) - 1), width):
        raise Refusal("what is added is not one bias per column")
    if len(shape) > _least_rank(product):
        raise Refusal(f"a bias of shape {list(shape)} could raise the result's rank")


def _bias_gelu(op: Any, product: Any) -> Any:
    return op.BiasGelu(product, Var("bias"), _domain="com.microsoft")


def _with_bias(g: Emitter, match: Match) -> ir.Value:
    activation = "gelu" if match.nodes[0].op_type == "BiasGelu" else ""
    return g.MatMul(match["a"], match["b"], match["bias"], domain=DOMAIN, activation=activation)


def _gemm_with_bias_gelu(g: Emitter, match: Match) -> ir.Value:
    attributes = {**attribute_values(match.node("Gemm")), "beta": 1.0, "activation": "gelu"}
    return g.Gemm(match["a"], match["b"], match["bias"], domain=DOMAIN, **attributes)


def _product(match: Match) -> ir.Node:
    return match.node("Gemm", "MatMul")


def _check_gelu(match: Match) -> None:
    product = _product(match)
    if product.attributes.get_string("activation", ""):
        raise Refusal("the product has an activation already")
    check_exact_gelu(match, _least_rank(product.outputs[0]))


def _with_gelu(g: Emitter, match: Match) -> ir.Value:
    product = _product(match)
    attributes = {**attribute_values(product), "activation": "gelu"}
    return g.node(product.op_type, *product.inputs, domain=DOMAIN, **attributes)[0]


def _check_transposed(match: Match) -> None:
    tensor = constant_tensor(match["weights"])
    order = match.node("Transpose").attributes.get_ints("perm", (1, 0))
    if tensor is None or len(tensor.shape) != 2 or tuple(order) != (1, 0):
        raise Refusal("what is transposed is not a constant matrix")


def _transpose_at_load(g: Emitter, match: Match) -> ir.Value:
    tensor = constant_tensor(match["weights"])
    assert tensor is not None
    return g.MatMul(match["a"], g.constant(tensor.numpy().T))


GEMM_FUSIONS = (
    Fusion("gemm_gelu", gelu_patterns(_gemm), _with_gelu, _check_gelu, lowering=True),
    Fusion(
        "gemm_bias",
        [lambda op: _bias_gelu(op, op.Gemm(Var("a"), Var("b")))],
        _gemm_with_bias_gelu,
        _check_bias,
        lowering=True,
    ),
)
MATMUL_FUSIONS = (
    Fusion(
        "matmul_transposed_weights",
        [lambda op: op.MatMul(Var("a"), op.Transpose(Var("weights")))],
        _transpose_at_load,
        _check_transposed,
        lowering=True,
    ),
    Fusion(
        "matmul_bias",
        [
            lambda op: op.Add(_matmul(op), Var("bias")),
            lambda op: _bias_gelu(op, _matmul(op)),
        ],
        _with_bias,
        _check_bias,
        lowering=True,
    ),
    Fusion(
        "matmul_gelu",
        [
            *gelu_patterns(_matmul),
            *gelu_patterns(lambda op: op.MatMul(Var("a"), Var("b"), Var("c"), _domain=DOMAIN)),
        ],
        _with_gelu,
        _check_gelu,
        lowering=True,
    ),
)
