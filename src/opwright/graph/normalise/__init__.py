"""Brings exporters' many spellings of one computation closer together, before patterns match."""

from collections.abc import Callable

import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.normalise.attention_axes import order_attention_axes
from opwright.graph.normalise.detours import straighten_detours
from opwright.graph.normalise.flat_rows import unflatten_rows
from opwright.graph.normalise.folding import fold_known, fold_weights
from opwright.graph.normalise.no_ops import passed_through
from opwright.graph.normalise.views import VIEWS, simplify_view
from opwright.graph.shapes import Inference, Trust, infer
from opwright.registry import store
from opwright.registry.backends import PythonBackend
from opwright.registry.values import all_nodes


def normalise(model: ir.Model, inference: Inference, *, weights: bool = True) -> list[ir.Node]:
    """Drop no-ops, shorten chains of views, and fold constants, ``weights`` included.

    Returns the nodes that ONNX Runtime computed for that.
    """
    reserved, may_change = _reserved(), _changeable(inference)
    for node in list(all_nodes(model.graph)):
        if not may_change(node) or inference.fact(node.outputs[0]).fixed is not None:
            continue
        if (source := passed_through(node, inference)) is not None:
            edit.bypass(node, source)
        elif node.op_type in VIEWS and reserved.isdisjoint(VIEWS):
            simplify_view(node, inference)
    fold_known(filter(may_change, list(all_nodes(model.graph))[::-1]), inference, weights)
    return fold_weights(model, may_change) if weights else []


def respell_blocks(
    model: ir.Model, inference: Inference, trust: Trust, is_ours: Callable[[ir.Node], bool]
) -> bool:
    """For a model with attention. Returns whether it has changed, and needs normalising again."""

    def may_change(node: ir.Node) -> bool:
        return changeable(node) and (node.op_type not in ("Gemm", "MatMul") or is_ours(node))

    changeable = _changeable(inference)
    if unflattened := unflatten_rows(model, inference, may_change):
        inference = infer(model, trust)
    straightened = straighten_detours(model, inference, changeable)
    return order_attention_axes(model, inference, changeable) or straightened or unflattened


def _reserved() -> set[str]:
    """A user's own backend must see its nodes."""
    return {
        operator.op_type
        for operator in store.all_operators()
        if any(isinstance(backend, PythonBackend) for backend in operator.backends)
    }


def _changeable(inference: Inference) -> Callable[[ir.Node], bool]:
    # Rewritten to fit its hint, a node could no longer show that the hint is wrong.
    reserved, hinted = _reserved(), {value.producer() for value in inference.hinted}

    def may_change(node: ir.Node) -> bool:
        usual = not node.domain and node.op_type not in reserved and node.op_type != "Constant"
        return usual and node.graph is not None and bool(node.inputs) and node not in hinted

    return may_change
