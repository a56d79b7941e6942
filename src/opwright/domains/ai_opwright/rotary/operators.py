"""The RotaryEmbedding operators of the standard and of com.microsoft, as Rotate."""

from typing import NamedTuple

import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal, dim_of
from opwright.domains.ai_opwright.attention.fusions.heads import LAYING_OUT, where_heads_lie
from opwright.registry.backends import DOMAIN
from opwright.registry.values import input_of, operand, rank_of, shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.heads_layout import HEADS, Layout
from opwright.rewrite.patterns import Search, traced

NAME = "RotaryEmbedding"


class _Tables(NamedTuple):
    """With a number for each pair that turns, and a row for each position or else each token."""

    cos: ir.Value
    sin: ir.Value
    positions: ir.Value | None


def _tables(node: ir.Node) -> _Tables:
    cos, sin, positions = (2, 3, 1) if node.domain else (1, 2, 3)
    tables = _Tables(operand(node, cos), operand(node, sin), input_of(node, positions))
    # com.microsoft's also takes one position to count on from, and batches that are packed.
    if tables.positions is not None and rank_of(tables.positions) != 2:
        raise Refusal("it is not known to have a position for each token")
    if node.attributes.get_int("is_packed_batching") or node.attributes.get_float("scale", 1) != 1:
        raise Refusal("it has a scale or a packed batch")
    if {rank_of(tables.cos), rank_of(tables.sin)} != {3 if tables.positions is None else 2}:
        raise Refusal("its tables are not known to have the axes that it needs")
    return tables


def _only_attended(value: ir.Value, steps: int = 3) -> bool:
    """By our attention, perhaps once it is cut into heads and added to a cache."""

    def attends(reader: ir.Node) -> bool:
        if steps and reader.op_type in ("Concat", "Reshape", "Transpose"):
            return _only_attended(reader.outputs[0], steps - 1)
        return (reader.domain, reader.op_type) == (DOMAIN, "Attention")

    return bool(readers := value.consumers()) and all(map(attends, readers))


def _layout(node: ir.Node, pairs: int) -> Layout:
    """Of the input and the result."""
    x, heads = operand(node), node.attributes.get_int("num_heads", 0)
    if rank_of(x) == len(HEADS):
        if node.domain and heads not in (0, dim_of(x, 1)):
            raise Refusal("its input may have another number of heads than it says")
        return Layout()
    if rank_of(x) != 3 or not isinstance(width := dim_of(x, -1), int):
        raise Refusal("the size of its heads is not known")
    if node.outputs[0].is_graph_output() or not _only_attended(node.outputs[0]):
        raise Refusal("its heads would have to be put side by side again")
    if not heads and node.domain and not node.attributes.get_int("rotary_embedding_dim"):
        heads = width // (2 * pairs)
    if heads <= 0 or width % heads:
        raise Refusal("its heads do not fill its width")
    return Layout("blw", heads)


def _trace(node: ir.Node) -> Match | None:
    needed = {"": 3, "com.microsoft": 4}.get(node.domain)
    if not needed or not all(input_of(node, index) for index in range(needed)):
        return None
    if rank_of(operand(node)) != len(HEADS):
        return traced([node], x=operand(node), layout=None)
    source, layout, passed = where_heads_lie(operand(node))
    return traced([node, *passed], x=source, layout=layout)


def _rows(
    g: Emitter, x: ir.Value, table: ir.Value, positions: ir.Value | None, pairs: int
) -> ir.Value:
    """One for each token. Rotate would let a single row serve all, where the operator fails."""
    rows = table if positions is None else g.Gather(table, positions)
    if are_equal(dim_of(positions or table, 1), dim_of(x, -2)):
        return rows
    batch, width = (g.constant([size], "int64") for size in (0, pairs))
    return g.Reshape(rows, g.Concat(batch, g.dim(x, -2), width, axis=0))


def _for_heads(g: Emitter, rows: ir.Value, pairs: int, beside: int) -> ir.Value:
    """As [batch, 1, length, span]."""
    rows = g.with_axes("Unsqueeze", rows, [1, 4] if beside else [1])
    doubled = g.Concat(rows, rows, axis=-1)  # ORT's Gather or Expand takes fifteen times as long
    return g.Reshape(doubled, [0, 0, 0, 2 * pairs]) if beside else doubled


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    node = match.nodes[0]
    tables = _tables(node)
    pairs = dim_of(tables.cos, -1)
    if not isinstance(pairs, int) or not pairs or dim_of(tables.sin, -1) != pairs:
        raise Refusal("the width of its tables is not known")
    own = _layout(node, pairs)
    size = own.dims(shape_of(operand(node)))[-1]
    span = node.attributes.get_int("rotary_embedding_dim") or size
    if not isinstance(size, int) or span != 2 * pairs or 2 * pairs > size:
        raise Refusal("its tables are not known to have a number for each pair that turns")

    beside = node.attributes.get_int("interleaved", 0)
    if beside not in (0, 1):
        raise Refusal(f"interleaved is {beside}")
    attributes = (match.bindings["layout"] or own).attributes("x")
    attributes |= {"span": span} if span != size else {}
    attributes |= {"neighbours": 1} if beside else {}
    rows = (_rows(g, operand(node), table, tables.positions, pairs) for table in tables[:2])
    cos, sin = (_for_heads(g, each, pairs, beside) for each in rows)
    return own.emit_write(g, g.Rotate(match["x"], cos, sin, domain=DOMAIN, **attributes))


FUSION = Fusion(
    "rotary_operator",
    Search((NAME,), _trace, needs=(NAME,)),
    _rewrite,
    lowering=True,
    shareable=LAYING_OUT,
    explained=(NAME,),
)
