"""A bias of attention that is gathered from the tokens' products with tables of positions."""

from typing import Any, NamedTuple

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal
from opwright.domains.ai_opwright.attention.fusions.common import (
    BIAS,
    MASK,
    NEEDS,
    scaling,
)
from opwright.domains.ai_opwright.attention.fusions.heads import LAYING_OUT, where_heads_lie
from opwright.domains.ai_opwright.attention.fusions.merged_heads import are_merged
from opwright.registry.backends import DOMAIN
from opwright.registry.shape_rule import Dim
from opwright.registry.values import (
    attribute_values,
    input_of,
    made_by,
    operand,
    rank_of,
    shape_of,
    with_inputs,
)
from opwright.rewrite.constants import constant, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.heads_layout import HEADS, Layout
from opwright.rewrite.patterns import Search, operand_pairs, swaps_last_two, traced

_MOST_NODES = 16


class _Term(NamedTuple):
    gather: ir.Node
    scale: float
    turned: bool
    """Its tokens are then the keys."""


class _Side(NamedTuple):
    tokens: ir.Value
    layout: Layout
    table: ir.Value
    table_is_turned: bool
    """It has its rows as columns."""
    picks: ir.Value
    nodes: list[ir.Node]


def _terms(
    value: ir.Value, passed: list[ir.Node], scale: float = 1.0, turned: bool = False
) -> list[_Term] | None:
    """Of which the value is the sum."""
    node = made_by(value, "Add", "Div", "GatherElements", "Mul", "Transpose")
    if node is None or len(passed) > _MOST_NODES:
        return None
    passed.append(node)
    if node.op_type == "GatherElements":
        return [_Term(node, scale, turned)]
    if node.op_type == "Transpose":
        return _terms(operand(node), passed, scale, not turned) if swaps_last_two(node) else None
    if node.op_type != "Add":
        found = scaling(node)
        return found and _terms(found[0], passed, scale * found[1], turned)
    for part, other in operand_pairs(node):
        if scalar(other) == 0 and rank_of(other) in range((rank_of(part) or 0) + 1):
            return _terms(part, passed, scale, turned)
    first, second = (_terms(operand(node, i), passed, scale, turned) for i in (0, 1))
    return first and second and first + second


def _trace(attention: ir.Node) -> Match | None:
    for slot in (BIAS, MASK) if attention.domain == DOMAIN else ():
        if (bias := input_of(attention, slot)) is None:
            continue
        parting = made_by(bias, "Reshape")
        passed = [parting] if parting else []
        terms = sorted(_terms(operand(parting) if parting else bias, passed) or (), key=_is_turned)
        if [term.turned for term in terms] not in ([False], [False, True]):
            continue
        sides = [side for term in terms if (side := _side(term.gather))]
        if len(sides) == len(terms):
            nodes = [attention, *passed, *(node for side in sides for node in side.nodes)]
            return traced(nodes, slot=slot, terms=terms, sides=sides)
    return None


def _is_turned(term: _Term) -> bool:
    return term.turned


def _side(gather: ir.Node) -> _Side | None:
    product, rank = made_by(operand(gather), "MatMul"), rank_of(operand(gather))
    if not product or rank not in (3, 4) or gather.attributes.get_int("axis", 0) % rank != rank - 1:
        return None
    heads, table, index = operand(product), operand(product, 1), operand(gather, 1)
    nodes = [product]
    merge = made_by(heads, "Reshape")
    if merge and are_merged(shape_of(operand(merge)) or (), shape_of(heads) or ()):
        heads, nodes = operand(merge), [*nodes, merge]
    if rank_of(heads) not in (3, 4):
        return None
    tokens, layout, passed = where_heads_lie(heads, HEADS[-(rank_of(heads) or 0) :])

    table_is_turned = True
    while node := made_by(table, "Tile", "Transpose"):
        if swaps_last_two(node):
            table_is_turned = not table_is_turned
        elif node.op_type != "Tile" or not _repeats_whole_tables(node):
            break
        table, nodes = operand(node), [*nodes, node]
    if expand := made_by(index, "Expand"):
        index, nodes = operand(expand), [*nodes, expand]
    return _Side(tokens, layout, table, table_is_turned, index, [*nodes, *passed])


def _repeats_whole_tables(tile: ir.Node) -> bool:
    before, after = shape_of(operand(tile)) or (), shape_of(tile.outputs[0]) or ()
    return len(before) == len(after) > 2 and all(map(are_equal, before[1:], after[1:]))


def _fits(shape: tuple[Dim, ...] | None, wanted: list[Dim]) -> bool:
    """After any axes of 1."""
    extra = len(shape or ()) - len(wanted)
    return extra >= 0 and all(map(are_equal, shape or (), [1] * extra + wanted))


def _check(match: Match) -> None:
    """A bias with as many elements as the scores has their shape too, however it was reshaped."""
    attention = match.nodes[0]
    q, k = (
        Layout.of(attribute_values(attention), name).dims(shape_of(operand(attention, index)))
        for index, name in enumerate("qk")
    )
    scores = [*q[:3], k[2]]
    if attention.attributes.get_int("widens", 0):
        raise Refusal("a mask may enlarge the scores")
    for term, side in zip(match.bindings["terms"], match.bindings["sides"], strict=True):
        batch, heads, length, _ = side.layout.dims(shape_of(side.tokens))
        own = [*scores[:2], *scores[2:][:: -1 if term.turned else 1]]
        picked = list(shape_of(term.gather.outputs[0]) or ())
        products = shape_of(operand(term.gather)) or ()
        if not (
            all(map(are_equal, own, (batch, heads, length)))
            and (_fits(tuple(picked), own) or are_merged(own, picked))
            and all(map(are_equal, picked[:-1], products))
        ):
            raise Refusal("the bias is not known to have one score for each query and key")
        if not _fits((shape_of(side.picks) or ())[-2:], own[2:]):
            raise Refusal(f"{side.picks.name!r} is not known to have an index for each score")


def _one_copy(g: Emitter, value: ir.Value, planes: Dim, what: str) -> ir.Value:
    """With that many matrices. An export of fixed sizes repeats them for each sequence."""
    shape = shape_of(value) or ()
    if _fits(shape[:-2], [planes]) or (len(shape) == 2 and planes == 1):
        return value
    copies = constant(value)
    if copies is not None and copies.size and isinstance(planes, int) and copies.ndim > 2:
        matrices = copies.reshape(-1, *copies.shape[-2:])
        if copies.shape[-3] % planes == 0 and (matrices[planes:] == matrices[:-planes]).all():
            return g.constant(matrices[:planes].copy())
    raise Refusal(f"{value.name!r} is not known to be {what}")


def _table(g: Emitter, side: _Side) -> ir.Value:
    heads = side.layout.dims(shape_of(side.tokens))[1]
    table = _one_copy(g, side.table, heads, "one table for each head")
    if (extra := (rank_of(table) or 0) - 3) != 0:
        table = g.with_axes("Squeeze" if extra > 0 else "Unsqueeze", table, range(abs(extra)))
    return g.Transpose(table, perm=[0, 2, 1]) if side.table_is_turned else table


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    attention, inputs = match.nodes[0], []
    attributes: dict[str, Any] = {}
    for name, term, side in zip(
        "qk", match.bindings["terms"], match.bindings["sides"], strict=False
    ):
        inputs += [
            side.tokens,
            _table(g, side),
            _one_copy(g, side.picks, 1, "one matrix for all the heads"),
        ]
        attributes |= {**side.layout.attributes(name), f"{name}_scale": term.scale}
    bias = g.RelativeScores(*inputs, domain=DOMAIN, **attributes)
    operands = with_inputs(attention, {match.bindings["slot"]: bias})
    result = g.Attention(*operands, domain=DOMAIN, **attribute_values(attention))
    g.successors[g.nodes[-1]] = attention
    g.namesakes["RelativeScores"] = match.bindings["terms"][0].gather
    return result


FUSION = Fusion(
    "relative_scores",
    Search(("Attention",), _trace, NEEDS),
    _rewrite,
    _check,
    lowering=True,
    shareable=(*LAYING_OUT, "Tile"),
    explained=("GatherElements",),
)
