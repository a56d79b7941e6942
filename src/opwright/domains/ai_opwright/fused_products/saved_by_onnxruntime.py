"""The products with weights that ONNX Runtime's optimiser writes into a file, as ours."""

import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.values import input_of, operand, rank_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import Search, traced

_OPERATORS = ("FusedGemm", "FusedMatMul")
_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh")  # those without parameters that end a dense layer


def _trace(node: ir.Node) -> Match | None:
    has_weights = input_of(node, 0) and rank_of(input_of(node, 1)) == 2
    return traced([node]) if node.domain == "com.microsoft" and has_weights else None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    [node] = match.nodes
    given, rank = node.attributes, rank_of(operand(node))
    if given.get_int("transBatchA") or given.get_int("transBatchB"):
        raise Refusal("it transposes a batch")
    if rank != 2 and (node.op_type == "FusedGemm" or not rank or rank < 2):
        raise Refusal("its first input is not known to have the axes that our product takes")
    activation = given.get_string("activation", "")
    if node.op_type == "FusedGemm" and activation not in _ACTIVATIONS:
        raise Refusal(f"its activation is {activation!r}")
    kept = {n: given[n].value for n in ("alpha", "beta", "transA", "transB") if n in given}
    product = g.Gemm(*node.inputs, domain=DOMAIN, **kept)
    return g.node(activation, product)[0] if activation else product


FUSION = Fusion(
    "onnxruntime_product",
    Search(_OPERATORS, _trace, needs=_OPERATORS),
    _rewrite,
    lowering=True,
    explained=_OPERATORS,
)
