"""Names the inputs' open sizes, since only by their names do fusions know sizes to be equal."""

from collections.abc import Mapping
from itertools import combinations

import onnx_ir as ir

from opwright.graph.shapes import Inference
from opwright.registry.shape_rule import MADE_UP, Dim, as_shown
from opwright.registry.values import all_graphs, all_nodes, shape_of

Shapes = Mapping[str, tuple[Dim, ...]]


def input_shapes(model: ir.Model) -> Shapes:
    return {v.name or "": shape for v in model.graph.inputs if (shape := shape_of(v))}


def name_open_sizes(model: ir.Model) -> None:
    """Each gets a name of its own, which assumes nothing."""
    for index, value in enumerate(model.graph.inputs):
        if None in (shape := shape_of(value) or ()):
            value.shape = ir.Shape(
                f"{MADE_UP}{index}.{axis}" if dim is None else dim for axis, dim in enumerate(shape)
            )


def equate_tokens(model: ir.Model, inference: Inference) -> bool:
    """Gives one batch and one length to inputs that the graph combines token by token.

    Many exporters name a mask's sizes apart from the tokens'. They could differ only by one of them
    being 1, so this is a guess, which each run must check. Returns whether it made any.
    """
    # A run checks its feeds, and no input's default.
    fed = (value for value in model.graph.inputs if not value.is_initializer())
    facts = [fact for fact in map(inference.fact, fed) if len(fact.shape or ()) > 1]
    names: dict[Dim, Dim] = {}
    for both in combinations(facts, 2):
        first, second = (fact.shape or () for fact in both)
        floats = all(fact.dtype and fact.dtype.is_floating_point() for fact in both)
        ranks = {len(first), len(second)}
        may_be_a_mask = 2 in ranks and not (floats and len(ranks) == 1)
        pairs = [(a, b) for a, b in zip(first[:2], second[:2], strict=True) if a != b]
        if may_be_a_mask and all(inference.symbols.meet(*p) for p in pairs):
            for pair in pairs:
                kept, dropped = (names.get(name, name) for name in map(inference.spelled, pair))
                names = {a: kept if b == dropped else b for a, b in names.items()} | {dropped: kept}
    for value in model.graph.inputs if names else ():
        if dims := shape_of(value):
            value.shape = ir.Shape(names.get(dim, dim) for dim in dims)
    return bool(names)


def restore_names(model: ir.Model, declared: Shapes) -> None:
    """Users see their own names alone."""
    for value in model.graph.inputs:
        if dims := declared.get(value.name or ""):
            value.shape = ir.Shape(dims)
    made = (value for node in all_nodes(model.graph) for value in node.outputs)
    for value in (*made, *(v for graph in all_graphs(model.graph) for v in graph.inputs)):
        if MADE_UP in str(shape := shape_of(value) or ()):
            value.shape = ir.Shape(map(as_shown, shape))
