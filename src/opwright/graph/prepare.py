"""The steps before fusions: names the inputs' sizes, infers, and normalises."""

from dataclasses import dataclass, replace
from functools import partial

import onnx_ir as ir

from opwright.graph import edit, input_sizes, shapes
from opwright.graph.hints import Hints, watch_hints
from opwright.graph.normalise import normalise, respell_blocks
from opwright.graph.normalise.size_sources import read_sizes_at_source
from opwright.graph.route import choose
from opwright.registry.options import Options
from opwright.registry.values import all_nodes

_ATTENDING = ("Softmax", "Attention", "MultiHeadAttention", "QAttention")


@dataclass(frozen=True)
class Prepared:
    inference: shapes.Inference
    """What it says of the model's declarations still holds."""
    hints: Hints
    guessed: input_sizes.Shapes
    """The inputs' shapes, if more of their sizes were taken to be equal than the model declares."""
    before: list[ir.Node]
    after: list[ir.Node]
    """Normalising, without the nodes that only read sizes for others."""
    computed: list[ir.Node]
    """By ONNX Runtime, to fold constants."""


def prepare(
    model: ir.Model, options: Options, trust: shapes.Trust, *, portable: bool, guesses: bool
) -> Prepared:
    # Only a Session can check what it took on trust.
    folding = replace(trust, inputs=False, hints="none") if portable else trust
    attends = any(node.op_type in _ATTENDING for node in model.graph)
    input_sizes.name_open_sizes(model)
    inference = shapes.infer(model, trust if guesses else folding)
    equated = attends and guesses and input_sizes.equate_tokens(model, inference)
    if equated or (portable and guesses):
        inference = shapes.infer(model, folding)
    hints, before = watch_hints(model, inference), list(all_nodes(model.graph))
    computed = normalise(model, inference)
    after = list(all_nodes(model.graph))
    if portable:
        inference = shapes.infer(model, trust)
    if attends:
        read_sizes_at_source(model, inference)
        if respell_blocks(model, inference, trust, partial(_is_built_in, model, options)):
            again = shapes.infer(model, folding)
            computed += normalise(model, again)
            after = [node for node in all_nodes(model.graph) if edit.history([node])]
            read_sizes_at_source(model, shapes.infer(model, trust) if portable else again)
    guessed = input_sizes.input_shapes(model) if equated else {}
    return Prepared(inference, hints, guessed, before, after, computed)


def _is_built_in(model: ir.Model, options: Options, node: ir.Node) -> bool:
    choice = choose(model, node, options)
    return choice.is_ours and not choice.is_users
