"""softmax(masked(scale * q * k^T)) * v, with the masks as whatever tensors the graph computes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal
from opwright.domains.ai_opwright.attention.fusions.common import scaling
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
    while not last.domain and (node := made_by(weights, "Cast", "Where")):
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

    rank: int
    scale: float = 1.0
    factors: list[tuple[str, ir.Value]] = field(default_factory=list)
    """Computed at run time, and the same for all keys, so they can go to the queries."""
    biases: list[ir.Value] = field(default_factory=list)
    keep: ir.Value | None = None
    filling: dict[str, Any] = field(default_factory=dict)
    masks: list[ir.Value] = field(default_factory=list)
    view: Sequence[Dim] | None = None
    """Their shape while they are masked, where they have three axes otherwise."""

    def take(self, g: Emitter, node: ir.Node, index: int) -> None:
        if node.op_type in ("Mul", "Div"):
            self._take_factor(node, operand(node, 1 - index))
        elif node.op_type == "Where":
            if self.keep:
                raise Refusal("the scores pass through more than one Where")
            self.keep, self.biases, self.masks = operand(node), self.masks, []
            fill = fixed_scalar(operand(node, 3 - index), self.rank)
            self.filling = {"fill": fill, "inverted": int(index == 2)}
        elif node.op_type in ("Add", "Sub"):
            addend = operand(node, 1 - index)
            self.masks.append(addend if node.op_type == "Add" else g.Neg(addend))
        elif node.op_type == "Reshape":
            self._take_view(node)

    def _take_factor(self, node: ir.Node, factor: ir.Value) -> None:
        shape = shape_of(factor)
        if self.masks or self.keep:
            raise Refusal("the scores are scaled after they are masked")
        if found := scaling(node):
            self.scale *= found[1]
        elif (
            shape is not None
            and shape[-1:] in ((), (1,))
            and len(shape) <= self.rank
            and not self.view
        ):
            self.factors.append((node.op_type, factor))
        else:
            raise Refusal(f"the scores' factor {factor.name!r} may differ from key to key")

    def _take_view(self, node: ir.Node) -> None:
        before, after = shape_of(operand(node)) or (), shape_of(node.outputs[0]) or ()
        ranks = len(before), len(after)
        splits = ranks == (3, 4) and not (self.view or self.masks or self.keep)
        merges = ranks == (4, 3) and self.view
        if not (splits or merges) or not all(map(are_equal, before[-2:], after[-2:])):
            raise Refusal("the scores are reshaped, and not just by splitting the batch into heads")
        self.view = self.view or after

    @property
    def planes(self) -> list[ir.Value]:
        return [*self.biases, *filter(None, [self.keep]), *self.masks]


def _check(match: Match) -> None:
    last, product, softmax = match.nodes[0], match.bindings["steps"][0][0], match.node("Softmax")
    ranks = {rank_of(value) for value in (*product.inputs, last.inputs[1])}
    if None in ranks or not (rank := rank_of(softmax.outputs[0])):
        raise Refusal("the ranks of its operands are not known at load")
    if ranks != {rank} or rank > 4:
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


def _unmerged(value: ir.Value) -> ir.Value | None:
    """The tensor of four axes whose first two a Reshape made one."""
    source = operand(view) if (view := made_by(value, "Reshape")) else None
    before, after = shape_of(source) or (), shape_of(value) or ()
    fits = (len(before), len(after)) == (4, 3) and all(map(are_equal, before[2:], after[1:]))
    return source if fits else None


def _with_heads(g: Emitter, value: ir.Value, view: Sequence[Dim]) -> ir.Value:
    source = _unmerged(value)
    if source and all(map(are_equal, (shape_of(source) or ())[:2], view)):
        return source
    if not isinstance(view[1], int):
        raise Refusal("the number of heads is not known at load")
    first = g.constant([-1, view[1]], "int64")
    result = g.Reshape(value, g.Concat(first, g.dim(value, 1), g.dim(value, 2), axis=0))
    result.shape = ir.Shape([*view[:2], *(shape_of(value) or ())[1:]])
    return result


def _common_view(operands: Sequence[ir.Value]) -> Sequence[Dim] | None:
    starts = {(shape_of(_unmerged(value)) or (None,))[:2] for value in operands}
    return next(iter(starts)) if len(starts) == 1 and None not in next(iter(starts)) else None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    _require_last_axis(g, match.node("Softmax"))
    (product, _), *steps = match.bindings["steps"]
    q, k, v = *product.inputs, operand(match.nodes[0], 1)
    scores = _Scores(rank_of(q) or 0)
    for node, index in steps:
        scores.take(g, node, index)
    if scores.view and _masked_outside_view(steps):
        raise Refusal("the scores are masked in two shapes")
    shape = scores.view or shape_of(product.outputs[0]) or ()
    widens = _may_widen(scores.planes, shape)
    for op_type, factor in scores.factors:
        if _may_widen([factor], shape_of(q) or ()):
            raise Refusal(f"the factor {factor.name!r} may widen the scores")
        q, own = g.node(op_type, q, factor)[0], q.shape
        q.shape = own

    view = scores.view or (None if scores.planes else _common_view([q, k, v]))
    if view:
        if not all(are_equal((shape_of(x) or ())[0], (shape_of(q) or ())[0]) for x in (k, v)):
            raise Refusal("its operands are not known to have the same batch and heads")
        q, k, v = (_with_heads(g, x, view) for x in (q, k, v))
    axes = HEADS if view else HEADS[-scores.rank :]
    k = g.Transpose(k, perm=[*range(len(axes) - 2), len(axes) - 1, len(axes) - 2])
    biases = scores.biases if scores.keep else scores.masks[:-1]
    masks = scores.masks if scores.keep else scores.masks[-1:]
    bias, mask = (reduce(g.Add, addends) if addends else None for addends in (biases, masks))
    mends = any(node.op_type == "IsNaN" for node in match.nodes)
    result = g.Attention(
        *(q, k, v, bias, scores.keep, mask),
        domain=DOMAIN,
        scale=scores.scale,
        widens=int(widens),
        mends="nan" if mends else "",
        **scores.filling,
        **{f"{name}_axes": axes for name in "qkvy" if axes != HEADS},
    )
    if not view:
        return result
    merged = g.Concat(g.constant([-1], "int64"), g.dim(q, 2), g.dim(v, 3), axis=0)
    return g.Reshape(result, merged)


def _masked_outside_view(steps: Sequence[_Step]) -> bool:
    masking = (node for node, _ in steps if node.op_type in ("Add", "Sub", "Where"))
    return any(rank_of(node.outputs[0]) != 4 for node in masking)


FUSION = Fusion(
    "attention",
    Search(("MatMul",), _trace, needs=("Softmax",)),
    _rewrite,
    _check,
    lowering=True,
    explained=("Softmax",),
)
