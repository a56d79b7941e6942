"""Moves the scale, the bias and the sum around a norm into its node, and a Transpose past it."""

from collections.abc import Sequence

import onnx_ir as ir

from opwright.domains.ai_opwright.norms.coverage import NORMS, axis_count, why_not_a_row
from opwright.domains.ai_opwright.norms.statistics import MEANS
from opwright.registry.backends import DOMAIN
from opwright.registry.values import (
    attribute_values,
    input_of,
    is_private,
    made_by,
    only_reader,
    operand,
    rank_of,
    shape_of,
    with_inputs,
)
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, operand_pairs, permutation, traced

_SCALE, _BIAS, _RESIDUAL = 1, 2, 3
_HEADS_FIRST = [0, 2, 1, 3]
_NEEDS = (*MEANS, "SimplifiedLayerNormalization", *NORMS)


def _row(value: ir.Value, count: int | None) -> Sequence[int] | None:
    """The sizes of the normalised axes, if they are all known."""
    sizes = [size for size in (shape_of(value) or ())[-(count or 1) :] if isinstance(size, int)]
    return sizes if len(sizes) == count else None


def _trace_affine(last: ir.Node) -> Match | None:
    slot = _SCALE if last.op_type == "Mul" else _BIAS
    for result, other in operand_pairs(last):
        norm = made_by(result, *NORMS, domain=DOMAIN)
        if norm is None or result.index() != 0 or input_of(norm, slot) or input_of(norm, _BIAS):
            continue
        x, axis = operand(norm), norm.attributes.get_int("axis", -1)
        if not _fits(other, x, axis):
            continue
        nodes, taken = [last, norm], {slot: other}
        # Taking the bias with the scale saves a rewrite.
        addition = only_reader(last.outputs[0], "Add") if slot == _SCALE else None
        for scaled, bias in operand_pairs(addition):
            if addition and scaled is last.outputs[0] and is_fixed(bias) and _fits(bias, x, axis):
                nodes, taken = [addition, *nodes], {**taken, _BIAS: bias}
        return traced(nodes, *norm.outputs[1:], inputs=with_inputs(norm, taken), axis=axis)
    return None


def _fits(row: ir.Value, x: ir.Value, axis: int) -> bool:
    known = _row(x, axis_count(x, axis)) and not why_not_a_row(row, x, axis)
    return bool(known) and (rank_of(row) or 0) <= (rank_of(x) or 0)


def _trace_residual(norm: ir.Node) -> Match | None:
    total = operand(norm)
    addition = made_by(total, "Add") if norm.domain == DOMAIN else None
    if (
        addition is None
        or addition.graph is not norm.graph
        or norm.inputs[_RESIDUAL:]
        or norm.outputs[1:]
    ):
        return None
    count = axis_count(total, norm.attributes.get_int("axis", -1))
    x, residual = operand(addition), operand(addition, 1)
    if not count or not _row(x, count) or _row(x, count) != _row(residual, count):
        return None
    shared = total.is_graph_output() or len(total.uses()) > 1
    if total in norm.inputs[1:]:
        return None
    inputs = with_inputs(norm, {0: x, _RESIDUAL: residual})
    return traced([norm, addition], *[total] * shared, inputs=inputs, axis=-count)


def _rewrite(g: Emitter, match: Match) -> Sequence[ir.Value]:
    norm = match.node(*NORMS)
    attributes = {**attribute_values(norm), "axis": match.bindings["axis"]}
    inputs, outputs = match.bindings["inputs"], len(match.outputs)
    return g.node(norm.op_type, *inputs, domain=DOMAIN, outputs=outputs, **attributes)


def _trace_heads(norm: ir.Node) -> Match | None:
    """After the norm, the Transpose of its heads meets a node that can read them without it."""
    heads = operand(norm)
    turn = made_by(heads, "Transpose") if norm.domain == DOMAIN else None
    if not turn or turn.graph is not norm.graph or not is_private(heads):
        return None
    count = axis_count(heads, norm.attributes.get_int("axis", -1))
    if count != 1 or permutation(turn) != _HEADS_FIRST:
        return None
    if norm.inputs[_RESIDUAL:] or norm.outputs[1:]:
        return None
    # Its scale and bias go in first, since the Transpose would come between.
    affine = only_reader(norm.outputs[0], "Mul", "Add")
    if affine and _trace_affine(affine):
        return None
    inputs = with_inputs(norm, {0: operand(turn)})
    return traced([norm, turn], inputs=inputs, axis=-1)


def _transpose_last(g: Emitter, match: Match) -> ir.Value:
    return g.Transpose(*_rewrite(g, match), perm=_HEADS_FIRST)


FUSIONS = (
    Fusion("norm_affine", Search(("Mul", "Add"), _trace_affine, _NEEDS), _rewrite, lowering=True),
    Fusion("norm_residual", Search(tuple(NORMS), _trace_residual, _NEEDS), _rewrite, lowering=True),
    Fusion(
        "norm_heads", Search(tuple(NORMS), _trace_heads, _NEEDS), _transpose_last, lowering=True
    ),
)
