"""Reads each size from the first tensor that has it, and computes nothing twice.

Exporters ask whichever tensor is at hand for its shape. That would keep alive the very tensors
that a fusion does without, and make one mask look like a different one in each layer.
"""

from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.normalise.folding import computation
from opwright.graph.shapes import Inference
from opwright.graph.shapes.facts import Fact
from opwright.graph.shapes.sizes import Size, Sizes, Symbolic
from opwright.registry.values import made_by
from opwright.rewrite.constants import constant_tensor

_Holders = dict[Size, tuple[ir.Value, int]]
"""The tensor to read each size from, and its axis."""

_REPEATABLE = frozenset(
    """Add And Cast Concat ConstantOfShape Cos Equal Expand Gather Greater GreaterOrEqual Less
    LessOrEqual Max Mul Neg Not Or Range Reshape Shape Sin Slice Squeeze Sub Tile Trilu Unsqueeze
    Where""".split()  # noqa: SIM905
)


def read_sizes_at_source(model: ir.Model, inference: Inference) -> None:
    holders: _Holders = {}

    # A size that arises inside a fusion moves on, up to the operator with which that ends.
    moving: dict[Size, str] = {}

    def remember(value: ir.Value) -> None:
        for axis, size in enumerate(inference.fact(value).shape or ()):
            if size not in holders and (end := _end_of_fusion(value)):
                moving[size] = end
            if size not in holders or size in moving:
                holders[size] = value, axis
            if size in moving and made_by(value, moving[size]):
                del moving[size]

    for value in model.graph.inputs:
        remember(value)
    for node in list(model.graph):
        if node.op_identifier() == ("", "Shape", "") and (sizes := _sizes(node, inference)):
            symbols = [_as_multiple(s, holders)[1] for s in sizes if not isinstance(s, int)]
            sources = [holders[symbol][0] for symbol in symbols]
            # One that only served another Shape has gone since.
            present = all(source.graph is not None for source in sources)
            if sources and node.inputs[0] not in sources and present:
                _respell(model, node, sizes, holders, inference)
                continue
        for value in node.outputs:
            remember(value)


def _end_of_fusion(value: ir.Value) -> str | None:
    flattening = made_by(value, "Reshape")
    if made_by(flattening.inputs[0] if flattening else value, "Conv"):
        return "Transpose"
    return "Reshape" if _is_scores(value) else None


def _is_scores(value: ir.Value | None, steps: int = 4) -> bool:
    """A product of computed tensors, perhaps with masks, which may broadcast it to a new size."""
    if product := made_by(value, "MatMul"):
        return not any(map(constant_tensor, product.inputs))
    masking = made_by(value, "Add", "Div", "Mul", "Sub", "Where") if steps else None
    return masking is not None and any(_is_scores(v, steps - 1) for v in masking.inputs)


def _as_multiple(size: Symbolic, holders: _Holders) -> tuple[int, Size]:
    """Batch times heads is read from the batch, since its own first holder lies in a block."""
    (monomial, factor), *others = size.terms.items()
    unit = Symbolic({monomial: 1})
    return (factor, unit) if not others and unit in holders else (1, size)


def _sizes(shape: ir.Node, inference: Inference) -> Sizes | None:
    source, result = shape.inputs[0], shape.outputs[0]
    if shape.graph is None or source is None or source.is_graph_input() or result.is_graph_output():
        return None
    ends = (shape.attributes.get_int(name) for name in ("start", "end"))
    return (inference.fact(source).shape or ())[slice(*ends)]


def _respell(
    model: ir.Model,
    node: ir.Node,
    sizes: Sizes,
    holders: _Holders,
    inference: Inference,
) -> None:
    g, old = edit.new_emitter(model), node.outputs[0]

    def read(size: Size) -> ir.Value:
        if isinstance(size, int):
            return g.constant([size], "int64")
        factor, unit = _as_multiple(size, holders)
        holder, axis = holders[unit]
        found = g.Gather(g.Shape(holder), g.constant([axis], "int64"))
        return found if factor == 1 else g.Mul(found, read(factor))

    new = g.Concat(*map(read, sizes), axis=0)
    edit.annotate(model, g)
    for glue in g.nodes:
        glue.name = f"{node.name}/{glue.op_type}"
        edit.mark_as_glue(glue)
    new.name = old.name
    inference.facts[new] = Fact(ir.DataType.INT64, (len(sizes),), np.array(sizes, object))
    model.graph.insert_before(node, g.nodes)
    edit.redirect(old, new)
    edit.prune([node])


def merge_repeats(model: ir.Model) -> None:
    """Of the operators that masks, shapes and rotary tables are made of."""
    seen: dict[Hashable, ir.Node] = {}
    for node in list(model.graph):
        if node.graph is None or node.domain or node.op_type not in _REPEATABLE:
            continue
        first = seen.setdefault(computation(node), node)
        if first.graph is not None and first is not node and not node.outputs[0].is_graph_output():
            edit.redirect(node.outputs[0], first.outputs[0])
            edit.prune([node])
