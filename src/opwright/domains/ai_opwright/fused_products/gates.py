"""Cuts a product in two, where a gated layer takes both its gate and its factor from it."""

import onnx_ir as ir

from opwright.domains.ai_opwright.fused_products.activations import BIAS_AT
from opwright.domains.ai_opwright.fused_products.columns import columns_of, inputs_for
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, operand
from opwright.rewrite.columns import run_of_columns
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, operand_pairs, traced


def _trace(last: ir.Node) -> Match | None:
    for activated, factor in operand_pairs(last):
        activation = made_by(activated, "Activate", domain=DOMAIN) or made_by(activated, "Relu")
        if activation is None or input_of(activation, 1):
            continue
        gate, up = run_of_columns(operand(activation)), run_of_columns(factor)
        if not gate or not up or gate.source is not up.source or not gate.width == up.width > 0:
            continue
        if (whole := columns_of(gate.source)) and whole.node.graph is last.graph:
            parts = [whole.part(run.start, run.width) for run in (gate, up)]
            return traced([last, activation, gate.node, up.node, whole.node], parts=parts)
    return None


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    gate, up = match.bindings["parts"]
    op_type, attributes = gate.node.op_type, attribute_values(gate.node)
    [factor] = g.node(op_type, *inputs_for(g, [up]), domain=DOMAIN, **attributes)
    g.successors[g.nodes[-1]] = gate.node
    given = inputs_for(g, [gate])
    inputs = [*given, None, None, None][: BIAS_AT[op_type] + 1]
    attributes |= {"activation": "relu", **attribute_values(match.node("Activate", "Relu"))}
    return g.node(op_type, *inputs, factor, domain=DOMAIN, **{**attributes, "gated": 1})[0]


SPLIT = Fusion(
    "product_split_gate", Search(("Mul",), _trace, tuple(BIAS_AT)), _rewrite, lowering=True
)
