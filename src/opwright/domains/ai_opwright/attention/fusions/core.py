"""softmax(masked(scale * q * k^T)) * v, with the masks as whatever tensors the graph computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal
from opwright.domains.ai_opwright.attention.fusions.common import scaling
from opwright.domains.ai_opwright.attention.fusions.merged_heads import (
    parted_before,
    parted_by,
    with_heads,
)
from opwright.domains.ai_opwright.attention.layout import HEADS
from opwright.registry.backends import DOMAIN
from opwright.registry.shape_rule import Dim
from opwright.registry.values import dtype_name, made_by, operand, rank_of, shape_of, shape_text
from opwright.rewrite.constants import scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, fixed_scalar
from opwright.rewrite.patterns import Search, traced

_Step = tuple[ir.Node, int]
"""A node, and the input by which the scores enter it."""

_CARRIERS = {
    "Add": (0, 1),
    "Cast": (0,),
    "Div": (0,),
    "Mul": (0, 1),
    "Reshape": (0,),
    "Sub": (0,),
    "Where": (1, 2),
}
_LONGEST = 9


def _back_to_product(value: ir.Value, depth: int) -> list[_Step] | None:
    """The steps from the product, which is the first, to this value."""
    node = made_by(value, "MatMul", *_CARRIERS) if depth else None
    if node is None or node.op_type == "MatMul":
        return [(node, 0)] if node and (rank_of(node.inputs[1]) or 0) > 2 else None
    paths = ((_back_to_product(operand(node, i), depth - 1), i) for i in _CARRIERS[node.op_type])
    found = [[*path, (node, index)] for path, index in paths if path]
    return min(found, key=len, default=None)


def _trace(last: ir.Node) -> Match | None:
    after, weights = [last], operand(last)
    while not last.domain and (node := made_by(weights, "Cast", "Reshape", "Where")):
        after.append(node)
        weights = operand(node, 2 * (node.op_type == "Where"))
        if node.op_type == "Where":
            test = made_by(node.inputs[0], "IsNaN")
            if not test or operand(test) is not weights or scalar(node.inputs[1]) != 0:
                return None
            after.append(test)
    softmax = None if last.domain else made_by(weights, "Softmax")
    steps = softmax and _back_to_product(operand(softmax), _LONGEST)
    if not softmax or not steps:
        return None
    return traced([*after, softmax, *(node for node, _ in steps)], steps=steps)


@dataclass
class _Scores:
    """What has happened to them so far."""

    q: ir.Value
    scale: float = 1.0
    biases: list[ir.Value] = field(default_factory=list)
    keep: ir.Value | None = None
    filling: dict[str, Any] = field(default_factory=dict)
    masks: list[ir.Value] = field(default_factory=list)

    def scale_by(self, g: Emitter, node: ir.Node, factor: ir.Value) -> None:
        shape = shape_of(factor)
        if self.masks or self.keep:
            raise Refusal("the scores are scaled after they are masked")
        if found := scaling(node):
            self.scale *= found[1]
            return
        if (
            shape is None
            or shape[-1:] not in ((), (1,))
            or rank_of(node.outputs[0]) != rank_of(self.q)
        ):
            raise Refusal(f"the scores' factor {factor.name!r} may differ from key to key")
        if _may_widen([factor], shape_of(self.q) or ()):
            raise Refusal(f"the factor {factor.name!r} may widen the scores")
        [scaled] = g.node(node.op_type, self.q, factor)
        scaled.shape, self.q = self.q.shape, scaled

    def fill_where(self, keep: ir.Value, fill: float, inverted: bool) -> None:
        if self.keep:
            raise Refusal("the scores pass through more than one Where")
        self.keep, self.biases, self.masks = keep, self.masks, []
        self.filling = {"fill": fill, "inverted": int(inverted)}

    def planes(self, g: Emitter) -> list[ir.Value | None]:
        """The bias, the keep and the mask."""
        split = (self.biases, self.masks) if self.keep else (self.masks[:-1], self.masks[-1:])
        bias, mask = (reduce(g.Add, addends) if addends else None for addends in split)
        return [bias, self.keep, mask]


def _check(match: Match) -> None:
    last, product, softmax = match.nodes[0], match.bindings["steps"][0][0], match.node("Softmax")
    ranks = {rank_of(value) for value in (*product.inputs, last.inputs[1])}
    if None in ranks or not rank_of(softmax.outputs[0]):
        raise Refusal("the ranks of its operands are not known at load")
    if ranks not in ({3}, {4}):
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


def _may_widen(planes: Sequence[ir.Value], scores: Sequence[Dim]) -> bool:
    unsure = False
    for plane in planes:
        if (shape := shape_of(plane)) is None:
            raise Refusal(f"the rank of {plane.name!r} is not known at load")
        sizes = [pair for pair in zip(shape[::-1], scores[::-1], strict=False) if pair[0] != 1]
        if len(shape) > len(scores) or any(fitted == 1 for _, fitted in sizes):
            raise Refusal(
                f"the mask {plane.name!r}, of shape {shape_text(plane)}, widens the scores"
            )
        unsure |= not all(isinstance(own, int) or are_equal(own, size) for size, own in sizes)
    return unsure


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    _require_last_axis(g, match.node("Softmax"))
    (product, _), *steps = match.bindings["steps"]
    q, k, v = operand(product), operand(product, 1), operand(match.nodes[0], 1)
    shape = shape_of(product.outputs[0]) or ()
    parted = parted_by(node for node in match.nodes if node.op_type == "Reshape")
    if parted and len(shape) != 3:
        raise Refusal("the scores have their batch and heads merged after the product")
    if not any(node.op_type in ("Add", "Sub", "Where") for node, _ in steps):
        parted = parted or parted_before([q, k, v])

    def lifted(value: ir.Value, node: ir.Node) -> ir.Value:
        merged = rank_of(node.outputs[0]) == 3
        return with_heads(g, value, parted, shape[0]) if parted and merged else value

    scores, given = _Scores(q), []
    for node, index in steps:
        if node.op_type in ("Mul", "Div"):
            scores.scale_by(g, node, operand(node, 1 - index))
        elif node.op_type == "Where":
            given.append(keep := lifted(operand(node), node))
            scores.fill_where(keep, fixed_scalar(operand(node, 3 - index), len(shape)), index == 2)
        elif node.op_type in ("Add", "Sub"):
            given.append(addend := lifted(operand(node, 1 - index), node))
            scores.masks.append(addend if node.op_type == "Add" else g.Neg(addend))
    widens = _may_widen(given, (*parted, *shape[1:]) if parted else shape)

    q, k, v = (lifted(x, product) for x in (scores.q, k, v))
    axes = HEADS if parted else HEADS[-len(shape) :]
    if {rank_of(x) for x in (q, k, v)} != {len(axes)}:
        raise Refusal("its operands do not all have a row for each batch and head")
    k = g.Transpose(k, perm=[*range(len(axes) - 2), len(axes) - 1, len(axes) - 2])
    result = g.Attention(
        *(q, k, v, *scores.planes(g)),
        domain=DOMAIN,
        scale=scores.scale,
        widens=int(widens),
        mends="nan" if match.has("IsNaN") else "",
        **scores.filling,
        **{f"{name}_axes": axes for name in "qkvy" if axes != HEADS},
    )
    if not parted:
        return result
    return g.Reshape(result, g.Concat(g.constant([-1], "int64"), g.dim(q, 2), g.dim(v, 3), axis=0))


FUSION = Fusion(
    "attention",
    Search(("MatMul",), _trace, needs=("Softmax",)),
    _rewrite,
    _check,
    lowering=True,
    explained=("Softmax",),
)
