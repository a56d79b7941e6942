"""Lets attention read its heads where they lie, without the nodes that would lay them out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal, dim_of
from opwright.domains.ai_opwright.attention.fusions.common import (
    around_attention,
    scaling,
)
from opwright.registry.backends import DOMAIN
from opwright.registry.shape_rule import Dim
from opwright.registry.values import attribute_values, input_of, made_by, operand, rank_of, shape_of
from opwright.rewrite.columns import run_of_columns
from opwright.rewrite.constants import keeps_leading_axes, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match
from opwright.rewrite.heads_layout import HEADS, Layout
from opwright.rewrite.patterns import permutation, traced


@dataclass(frozen=True)
class _Operand:
    value: ir.Value
    layout: Layout
    query_heads: Dim
    """None for the queries themselves."""
    scale: float | None
    """None for the values, whose factor is not the scores'."""
    grouped: bool = False
    passed: tuple[ir.Node, ...] = ()

    def behind(self, value: ir.Value, *nodes: ir.Node, **layout: int | str) -> "_Operand":
        moved = replace(self.layout, **layout)  # type: ignore[arg-type]
        return replace(self, value=value, layout=moved, passed=(*self.passed, *nodes))


def _unscaled(x: _Operand, node: ir.Node) -> _Operand | None:
    if x.scale is None or not (found := scaling(node)):
        return None
    return replace(x.behind(found[0], node), scale=x.scale * found[1])


def _unshifted(x: _Operand, node: ir.Node) -> _Operand | None:
    """Paddle adds 0 wherever it scales, which could change only the sign of a score of 0."""
    idle = scalar(node.inputs[1]) == 0 and rank_of(operand(node)) == rank_of(x.value)
    return x.behind(operand(node), node) if idle and x.scale is not None else None


def _untransposed(x: _Operand, node: ir.Node) -> _Operand | None:
    order = permutation(node)
    if len(order) != len(x.layout.axes):
        return None
    return x.behind(
        operand(node),
        node,
        axes="".join(a for _, a in sorted(zip(order, x.layout.axes, strict=True))),
    )


def _unsplit(x: _Operand, node: ir.Node) -> _Operand | None:
    """Behind the Reshape that cuts a width into heads."""
    axes, (heads, size) = x.layout.axes, (None, None, *(shape_of(x.value) or ()))[-2:]
    if not axes.endswith("hd") or not isinstance(heads, int) or not isinstance(size, int):
        return None
    fits = rank_of(operand(node)) == len(axes) - 1 and dim_of(operand(node), -1) == heads * size > 0
    if not fits or not keeps_leading_axes(node, len(axes) - 2):
        return None
    return x.behind(operand(node), node, axes=axes[:-2] + "w", heads=heads)


def _unsplit_of_one(x: _Operand, node: ir.Node) -> _Operand | None:
    """The same where normalising has let it drop a batch of 1 too."""
    if x.layout.axes != "lhd":
        return None
    length, heads, size = shape_of(x.value) or (None,) * 3
    if length is None or not isinstance(heads, int) or not isinstance(size, int) or not size:
        return None
    fits = heads and shape_of(operand(node)) == (1, length, heads * size)
    return x.behind(operand(node), node, axes="blw", heads=heads) if fits else None


def _unmerged(x: _Operand, node: ir.Node) -> _Operand | None:
    """Behind the Reshape that puts transposed heads side by side."""
    heads, layout = operand(node), x.layout
    if not layout.is_wide or layout.is_cut or not made_by(heads, "Transpose"):
        return None
    shape, size = shape_of(heads) or (), layout.dims(shape_of(x.value))[-1]
    leading = len(layout.axes) - 1
    if not isinstance(size, int) or shape[leading:] != (layout.heads, size):
        return None
    fits = keeps_leading_axes(node, leading)
    return x.behind(heads, node, axes=layout.axes[:-1] + "hd", heads=1) if fits else None


def _before_runs(x: _Operand, runs: ir.Value, merged: Sequence[Dim]) -> _Operand | None:
    """Behind Unsqueeze, and Expand or Tile: each key head serves several queries.

    ``merged`` is the shape of the heads once each run of copies is one axis with the others.
    """
    expand = made_by(runs, "Expand", "Tile")
    widen = expand and made_by(operand(expand), "Unsqueeze", "Reshape")
    at = x.layout.axes.find("h")
    if not expand or not widen or at < 0 or x.query_heads is None:
        return None
    source, single, copies = (shape_of(v) or () for v in (operand(widen), operand(expand), runs))
    if not len(source) == len(merged) == len(x.layout.axes) == len(copies) - 1:
        return None
    heads, times = copies[at : at + 2]
    if not isinstance(heads, int) or not isinstance(times, int) or None in source:
        return None
    before, after = source[:at], source[at + 1 :]
    if (source[at], single, copies, tuple(merged)) != (
        heads,
        (*before, heads, 1, *after),
        (*before, heads, times, *after),
        (*before, x.query_heads, *after),
    ):
        return None
    return replace(x.behind(operand(widen), expand, widen), grouped=True)


def _unrepeated(x: _Operand, node: ir.Node) -> _Operand | None:
    return _before_runs(x.behind(x.value, node), operand(node), shape_of(x.value) or ())


def _unrepeated_of_width(x: _Operand, node: ir.Node) -> _Operand | None:
    """The same where the runs are put side by side, for MultiHeadAttention."""
    turn = made_by(operand(node), "Transpose")
    if not turn or permutation(turn) != [0, 3, 1, 2, 4] or not keeps_leading_axes(node, 2):
        return None
    if x.layout != Layout("blw", x.layout.heads):
        return None
    heads = x.behind(x.value, node, turn, axes=HEADS, heads=1)
    return _before_runs(heads, operand(turn), x.layout.dims(shape_of(x.value)))


def _uncut(x: _Operand, node: ir.Node) -> _Operand | None:
    size = x.layout.dims(shape_of(x.value))[-1] if x.layout.axes[-1] in "dw" else None
    if not isinstance(size, int) or not size or not (run := run_of_columns(x.value)):
        return None
    return x.behind(run.source, node, size=size, start=x.layout.start + run.start)


def _part(pick: ir.Node, piece: ir.Value) -> tuple[int, float] | None:
    """The axis of which a node takes one index, given that it takes just one, and that index."""
    axis: float | None = pick.attributes.get_int("axis", 0)
    if pick.op_type == "Slice":
        chosen, axis, step = (scalar(input_of(pick, index)) for index in (1, 3, 4))
        chosen = chosen if step == 1 or not input_of(pick, 4) else None
    else:
        chosen = scalar(pick.inputs[1]) if pick.op_type == "Gather" else piece.index()
    rank = rank_of(operand(pick)) or 0
    if chosen is None or axis is None or not -rank <= axis < rank:
        return None
    if pick.op_type == "Split" and any(dim_of(own, int(axis)) != 1 for own in pick.outputs):
        return None
    return int(axis) % rank, chosen


def _unstacked(x: _Operand, node: ir.Node) -> _Operand | None:
    """Behind a Reshape to [..., 3, heads, size] or [..., 3, width], which is then taken apart."""
    pick = node if node.op_type == "Gather" else made_by(operand(node), "Slice", "Split")
    turn = pick and made_by(operand(pick), "Transpose")
    view = pick and made_by(operand(turn or pick), "Reshape")
    if not pick or not view or not (part := _part(pick, operand(node))):
        return None
    (at, chosen), axes, picked = part, x.layout.axes, shape_of(operand(pick)) or ()
    stacked, ending = shape_of(view.outputs[0]) or (), "3w" if x.layout.is_wide else "3hd"
    leading = len(axes) + 1 - len(ending)
    sizes = [size for size in stacked[leading:] if isinstance(size, int) and size]
    if {len(stacked) - leading, len(sizes)} != {len(ending)} or not -sizes[0] <= chosen < sizes[0]:
        return None
    order = permutation(turn) if turn else range(len(stacked))
    letters = "".join(a for _, a in sorted(zip(order, f"{axes[:at]}3{axes[at:]}", strict=True)))
    if (*picked[:at], *picked[at + 1 :]) != shape_of(x.value) or not letters.endswith(ending):
        return None
    source = operand(view)
    if rank_of(source) != leading + 1 or not are_equal(dim_of(source, -1), math.prod(sizes)):
        return None
    if not keeps_leading_axes(view, leading):
        return None
    dims: list[Any] = x.layout.dims(shape_of(x.value))  # the heads and their size are numbers
    start = int(chosen) % sizes[0] * math.prod(sizes[1:]) + x.layout.start
    layout = Layout(letters[:leading] + "w", dims[1], dims[3], start)
    return replace(x.behind(source, *filter(None, (node, pick, turn, view))), layout=layout)


_RULES: dict[str, tuple[Callable[[_Operand, ir.Node], _Operand | None], ...]] = {
    "Add": (_unshifted,),
    "Div": (_unscaled,),
    "Gather": (_unstacked,),
    "Mul": (_unscaled,),
    "Reshape": (
        _unsplit,
        _unsplit_of_one,
        _unmerged,
        _unrepeated,
        _unrepeated_of_width,
        _unstacked,
    ),
    "Slice": (_uncut,),
    "Split": (_uncut,),
    "Squeeze": (_unstacked,),
    "Transpose": (_untransposed,),
}


def _earliest(x: _Operand) -> _Operand:
    """The first tensor in which each head's rows are contiguous."""
    best = x
    while node := made_by(x.value, *_RULES):
        found = next(filter(None, (rule(x, node) for rule in _RULES[node.op_type])), None)
        # A width has no gaps between its heads, as parts of heads have.
        if found is None or (x.layout.is_cut and found.layout.is_wide != x.layout.is_wide):
            break
        x = found
        best = x if x.layout.axes[-1] in "dw" else best
    return best


def where_heads_lie(
    value: ir.Value, axes: str = HEADS, size: int = 0
) -> tuple[ir.Value, Layout, tuple[ir.Node, ...]]:
    """For another reader of heads: the tensor to read, how, and the nodes that this spares.

    With a ``size``, only that much of each head is read.
    """
    found = _earliest(_Operand(value, Layout(axes, size=size), None, None))
    return found.value, found.layout, found.passed


def _trace(node: ir.Node) -> Match | None:
    layouts = [Layout.of(attribute_values(node), name) for name in "qkv"]
    heads = layouts[0].dims(shape_of(operand(node)))[1]
    facts = (None, 1.0), (heads, 1.0), (heads, None)
    found = [_earliest(_Operand(operand(node, i), layouts[i], *facts[i])) for i in range(3)]
    passed = [step for x in found for step in x.passed]
    return traced([node, *passed], operands=found) if passed else None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    node, operands = match.nodes[0], match.bindings["operands"]
    attributes = {
        k: v for k, v in attribute_values(node).items() if k[:2] not in ("q_", "k_", "v_")
    }
    for name, x in zip("qkv", operands, strict=True):
        attributes |= x.layout.attributes(name)
        attributes["scale"] = attributes.get("scale", 1.0) * (x.scale or 1.0)
        attributes |= {"grouped": 1} if x.grouped else {}
    return g.Attention(*(x.value for x in operands), *node.inputs[3:], domain=DOMAIN, **attributes)


LAYING_OUT = (*_RULES, "Expand", "Tile", "Unsqueeze")
FUSION = around_attention("attention_heads", _trace, _rewrite, LAYING_OUT)
