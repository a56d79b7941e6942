"""softmax(masked(scale * q * k^T)) * v, with the masks as whatever tensors the graph computes."""

from collections.abc import Callable, Mapping, Sequence

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.merged_heads import (
    merged_again,
    parted_before,
    parted_by,
    with_heads,
)
from opwright.domains.ai_opwright.attention.fusions.scores import (
    Scores,
    adds_nothing,
    flags_of,
    may_widen,
)
from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    dtype_name,
    input_of,
    made_by,
    node_label,
    operand,
    rank_of,
    shape_of,
)
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, fixed_scalar
from opwright.rewrite.heads_layout import HEADS
from opwright.rewrite.patterns import MATMULS, Search, traced

_Step = tuple[ir.Node, int]
"""A node, and the input by which the scores or weights enter it."""
_Carriers = Mapping[str, Sequence[int]]

_OF_WEIGHTS: _Carriers = {"Cast": (0,), "Reshape": (0,), "Where": (1, 2)}
OF_SCORES: _Carriers = {
    **_OF_WEIGHTS,
    **dict.fromkeys(("Add", "Max", "Mul"), (0, 1)),
    **dict.fromkeys(("Div", "Sub", "Tanh"), (0,)),
}
# These are followed only so that `explain()` can name them.
_OBSTACLES: _Carriers = {
    **dict.fromkeys(("Concat", "Min", "Mul"), (0, 1)),
    **dict.fromkeys(("Clip", "Div", "Slice", "Tanh"), (0,)),
}
_ANY_OF_WEIGHTS, _ANY_OF_SCORES = {**_OBSTACLES, **_OF_WEIGHTS}, {**_OBSTACLES, **OF_SCORES}
_MOST_OF_WEIGHTS, _MOST_OF_SCORES = 6, 9


def _path(
    value: ir.Value, begins: Callable[[ir.Node], bool], carriers: _Carriers, depth: int
) -> list[_Step] | None:
    """The fewest steps to this value from a node that begins them, which is the first."""
    node = value.producer() if depth else None
    if node is not None and begins(node):
        return [(node, 0)]
    if node is None or node.domain:
        return None
    indices = (i for i in carriers.get(node.op_type, ()) if input_of(node, i))
    paths = ((_path(operand(node, i), begins, carriers, depth - 1), i) for i in indices)
    return min(([*path, (node, index)] for path, index in paths if path), key=len, default=None)


def _is_softmax(node: ir.Node) -> bool:
    return node.op_identifier() == ("", "Softmax", "")


def is_weights(value: ir.Value | None) -> bool:
    """Is it a Softmax's result, or what attention may make of that?"""
    return bool(value and _path(value, _is_softmax, _OF_WEIGHTS, _MOST_OF_WEIGHTS))


def _is_batched_product(node: ir.Node) -> bool:
    return node.op_identifier() in MATMULS and (rank_of(input_of(node, 1)) or 0) > 2


def _trace(last: ir.Node) -> Match | None:
    if last.domain:
        return None
    after = _path(operand(last), _is_softmax, _ANY_OF_WEIGHTS, _MOST_OF_WEIGHTS)
    if not after:
        return None
    for carriers in (OF_SCORES, _ANY_OF_SCORES):
        if steps := _path(operand(after[0][0]), _is_batched_product, carriers, _MOST_OF_SCORES):
            tests = filter(None, map(_nan_test, after))
            nodes = [last, *(node for node, _ in (*after[::-1], *steps)), *tests]
            return traced(nodes, steps=steps, after=after[1:])
    return None


def _nan_test(step: _Step) -> ir.Node | None:
    """The IsNaN by which a Where picks out the weights that it replaces."""
    node, index = step
    test = made_by(node.inputs[0], "IsNaN") if (node.op_type, index) == ("Where", 2) else None
    return test if test and operand(test) is operand(node, index) else None


def _check(match: Match) -> None:
    last, product, softmax = match.nodes[0], match.bindings["steps"][0][0], match.node("Softmax")
    for name, steps, carriers in (
        ("scores", match.bindings["steps"][1:], OF_SCORES),
        ("weights", match.bindings["after"], _OF_WEIGHTS),
    ):
        if foreign := [node for node, _ in steps if node.op_type not in carriers]:
            raise Refusal(f"the {name} pass through {node_label(foreign[0])}")
    if any(map(product.attributes.get_int, ("transA", "transBatchA", "transBatchB"))):
        raise Refusal(f"{node_label(product)} transposes more than the keys")
    ranks = {rank_of(value) for value in (*product.inputs, last.inputs[1])}
    if None in ranks or not rank_of(softmax.outputs[0]):
        raise Refusal("the ranks of its operands are not known at load")
    own = [rank_of(value) for value in (*product.inputs, *last.inputs)]
    if ranks not in ({3}, {4}) and not (own == [3, 3, 4, 4] and match.has("Reshape")):
        raise Refusal("its operands do not all have three axes, or all four")
    if dtype_name(operand(product)) != dtype_name(operand(last, 1)):
        raise Refusal("the queries and the values have different types")
    for cast in (node for node in match.nodes if node.op_type == "Cast"):
        if dtype_name(cast.outputs[0]) not in ("float32", dtype_name(operand(product))):
            raise Refusal(f"{cast.name!r} casts it to a type of its own")


def _require_last_axis(g: Emitter, softmax: ir.Node) -> None:
    axis = softmax.attributes.get_int("axis", -1 if g.opset >= 13 else 1)
    if axis not in (-1, (rank_of(softmax.outputs[0]) or 0) - 1):
        raise Refusal(f"the softmax is over axis {axis}, and not over the keys")


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    _require_last_axis(g, match.node("Softmax"))
    (product, _), *steps = match.bindings["steps"]
    last, after = match.nodes[0], match.bindings["after"]
    q, k, v = operand(product), operand(product, 1), operand(last, 1)
    shape = shape_of(product.outputs[0]) or ()
    parted = parted_by(node for node in match.nodes if node.op_type == "Reshape")
    if parted and len(shape) != 3:
        raise Refusal("the scores have their batch and heads merged after the product")
    if not any(node.op_type in ("Add", "Sub", "Where") for node, _ in steps):
        parted = parted or parted_before([q, k, v])

    def lifted(value: ir.Value, node: ir.Node) -> ir.Value:
        merged = rank_of(node.outputs[0]) == 3
        return with_heads(g, value, parted, shape[0]) if parted and merged else value

    scores, given = Scores(q, product.attributes.get_float("alpha", 1.0)), []
    for node, index in steps:
        keeps_rank = rank_of(node.outputs[0]) == rank_of(operand(node, index))
        if parted and node.op_type != "Reshape" and not keeps_rank:
            raise Refusal(f"{node_label(node)} widens the scores")
        if node.op_type == "Max":
            scores.raise_to(g, [*node.inputs[:index], *node.inputs[index + 1 :]])
        elif node.op_type == "Tanh":
            scores.cap()
        elif node.op_type == "Mul" and (keep := flags_of(g, operand(node, 1 - index))):
            given.append(keep := lifted(keep, node))
            scores.fill_where(keep, 0.0, inverted=False)
        elif node.op_type in ("Mul", "Div"):
            scores.scale_by(g, node, operand(node, 1 - index))
        elif node.op_type == "Where":
            given.append(keep := lifted(operand(node), node))
            scores.fill_where(keep, fixed_scalar(operand(node, 3 - index), len(shape)), index == 2)
        elif node.op_type in ("Add", "Sub") and not adds_nothing(node, index):
            given.append(addend := lifted(operand(node, 1 - index), node))
            scores.masks.append(addend if node.op_type == "Add" else g.Neg(addend))
    for node, index in (step for step in after if step[0].op_type == "Where"):
        if fixed_scalar(operand(node, 3 - index), len(shape)) != 0:
            raise Refusal(f"{node_label(node)} replaces weights by something other than 0")
        if _nan_test((node, index)):
            scores.mends = "nan"
        else:
            scores.zero_weights_where(lifted(operand(node), node), index == 2)
    widens = may_widen(given, (*parted, *shape[1:]) if parted else shape)

    q, k, v = lifted(scores.q, product), lifted(k, product), lifted(v, last)
    axes = HEADS if parted else HEADS[-len(shape) :]
    if {rank_of(x) for x in (q, k, v)} != {len(axes)}:
        raise Refusal("its operands do not all have a row for each batch and head")
    if not product.attributes.get_int("transB"):
        k = g.Transpose(k, perm=[*range(len(axes) - 2), len(axes) - 1, len(axes) - 2])
    result = g.Attention(
        *(q, k, v, *scores.planes(g)),
        domain=DOMAIN,
        scale=scores.scale,
        widens=int(widens),
        mends=scores.mends,
        **scores.filling,
        **({"softcap": scores.softcap} if scores.softcap else {}),
        **{f"{name}_axes": axes for name in "qkvy" if axes != HEADS},
    )
    if not parted or rank_of(last.outputs[0]) == len(HEADS):
        return result
    return merged_again(g, result, operand(product), operand(last, 1))


FUSION = Fusion(
    "attention",
    Search(("MatMul",), _trace, needs=("Softmax",)),
    _rewrite,
    _check,
    lowering=True,
    explained=("Softmax",),
)
