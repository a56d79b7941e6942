"""Respells an Einsum beside a Softmax as the MatMul that attention's core is traced from."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal, dim_of
from opwright.domains.ai_opwright.attention.fusions.core import OF_SCORES, is_weights
from opwright.registry.values import operand, rank_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import Search, traced

_MOST_STEPS = 6  # between it and the Softmax


def _is_scores(value: ir.Value, steps: int = _MOST_STEPS) -> bool:
    return any(
        node.op_type == "Softmax"
        or (steps > 0 and node.op_type in OF_SCORES and _is_scores(node.outputs[0], steps - 1))
        for node in value.consumers()
    )


def _trace(node: ir.Node) -> Match | None:
    if node.domain or len(node.inputs) != 2:
        return None
    is_attention = _is_scores(node.outputs[0]) or any(map(is_weights, node.inputs))
    return traced([node]) if is_attention else None


def _letters(node: ir.Node) -> list[str]:
    """Of both operands and the result, if each has three or four different ones."""
    rank = rank_of(operand(node)) or 0
    terms = re.split(",|->", node.attributes.get_string("equation", "").replace(" ", ""))
    terms = [term.replace("...", "0123"[: max(0, rank + 3 - len(term))]) for term in terms]
    sizes = {rank_of(node.inputs[1]), *map(len, terms), *(len(set(term)) for term in terms)}
    if len(terms) != 3 or sizes != {rank} or rank not in (3, 4):
        raise Refusal("its operands and its result do not all have three axes, or all four")
    return terms


def _turned(g: Emitter, value: ir.Value, given: Sequence[str], wanted: Sequence[str]) -> ir.Value:
    order = [*map(given.index, wanted)]
    return value if order == sorted(order) else g.Transpose(value, perm=order)


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    [node] = match.nodes
    *terms, result = _letters(node)
    weights = [is_weights(value) for value in node.inputs]
    first = weights.index(True) if any(weights) else int(result[-2] not in terms[0])
    a, b, of_a, of_b = operand(node, first), operand(node, 1 - first), *terms[:: 1 - 2 * first]
    batch = [x for x in (of_a if any(weights) else result) if x in {*of_a} & {*of_b} & {*result}]
    rows, summed, columns = (
        {*one} & {*other} - {*batch}
        for one, other in ((of_a, result), (of_a, of_b), (of_b, result))
    )
    if not len(rows) == len(summed) == len(columns) == len(result) - len(batch) - 1 == 1:
        raise Refusal("it is not a product of matrices")
    [over] = summed
    if not are_equal(dim_of(a, of_a.index(over)), dim_of(b, of_b.index(over))):
        raise Refusal("the axes that it sums over are not known to be equally long")
    product = g.MatMul(
        _turned(g, a, of_a, [*batch, *rows, over]), _turned(g, b, of_b, [*batch, over, *columns])
    )
    return _turned(g, product, [*batch, *rows, *columns], result)


FUSION = Fusion(
    "attention_einsum",
    Search(("Einsum",), _trace, needs=("Softmax",)),
    _rewrite,
    lowering=True,
    explained=("Einsum",),
)
