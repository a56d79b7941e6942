"""Applies the registry's fusions to a model."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx
import onnx_ir as ir

from opwright.graph import edit, shapes
from opwright.graph.collector import collector_paused
from opwright.graph.expand import expand_node
from opwright.graph.fusion_report import FusionRow, Report
from opwright.graph.load import fix_names, load, to_proto
from opwright.graph.source import ModelLike
from opwright.registry import store
from opwright.registry.backends import OnnxRuntimeBackend
from opwright.registry.fusion import Fusion, Match, Refusal, Unrelated
from opwright.registry.values import dtype_name, node_label
from opwright.registry.view import make_options
from opwright.tables import Table

Veto: TypeAlias = Callable[[Match, Sequence[ir.Node]], None]
"""Sees a match and the nodes that would replace it, and raises Refusal to keep the match."""


@dataclass(frozen=True)
class Fused:
    model: onnx.ModelProto
    report: Table[FusionRow]

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


@collector_paused()
def fuse(model: ModelLike, target: str = "opwright", *, disable: Iterable[str] = ()) -> Fused:
    """Rewrite what exporters spell out into com.microsoft nodes, and report why or why not."""
    if target not in ("opwright", "onnxruntime"):
        raise ValueError(f"unknown target {target!r}; the known ones are opwright, onnxruntime")
    fusions = enabled_fusions(make_options(disable=disable).disable, lowering=False)
    graph = load(model)
    fix_names(graph)
    declared = [(value.type, value.shape) for value in graph.graph.outputs]
    shapes.infer(graph)
    stock = target == "onnxruntime"
    rows = apply_fusions(graph, fusions, _require_stock_nodes if stock else None)
    caveats = _leave_stock_nodes(graph) if stock else []
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=2)
    for value, (value_type, shape) in zip(graph.graph.outputs, declared, strict=True):
        value.type, value.shape = value_type or value.type, shape
    return Fused(to_proto(graph), Table(FusionRow, rows, caveats))


def _require_stock_nodes(match: Match, nodes: Sequence[ir.Node]) -> None:
    for node in nodes:
        if node.domain:
            _stock_backend(node)


def _leave_stock_nodes(model: ir.Model) -> list[str]:
    """Expand the model's own nodes that ONNX Runtime lacks; return the warnings about the rest."""
    caveats = set()
    for node in model.graph.all_nodes():
        operator = store.find_operator(node.domain, node.op_type)
        if operator is None or operator.schema is None:
            continue
        try:
            caveats.add(_stock_backend(node).warning)
        except Refusal as refusal:
            if operator.decomposition is None:
                raise ValueError(
                    f"{node_label(node)} has no decomposition, and {refusal}"
                ) from None
            expand_node(model, node, operator)
    return sorted(filter(None, caveats))


def _stock_backend(node: ir.Node) -> OnnxRuntimeBackend:
    operator = store.find_operator(node.domain, node.op_type)
    dtype = dtype_name(node.outputs[0])
    for backend in operator.backends if operator else ():
        if isinstance(backend, OnnxRuntimeBackend) and dtype in (*backend.dtypes, None):
            if reason := backend.declines(node):
                raise Refusal(reason)
            return backend
    raise Refusal(f"ONNX Runtime has no {node.op_type} for {dtype}")


def enabled_fusions(disabled: frozenset[str], *, lowering: bool) -> list[Fusion]:
    return [
        fusion
        for operator in store.all_operators()
        for fusion in operator.fusions
        if fusion.lowering == lowering and fusion.name not in disabled
    ]


def apply_fusions(model: ir.Model, fusions: Iterable[Fusion], veto: Veto | None) -> list[FusionRow]:
    """One pass in graph order. New nodes are visited too, so fusions build on one another."""
    by_last_operator = defaultdict(list)
    for fusion in fusions:
        for op_type in fusion.finder.by_last_operator:
            by_last_operator[op_type].append(fusion)
    report = Report()
    positions: dict[ir.Node, int] = {}
    for node in model.graph.all_nodes():
        positions[node] = len(positions)
        for fusion, found in _matches(node, by_last_operator[node.op_type]):
            match = replace(found, nodes=sorted(found.nodes, key=lambda n: -positions[n]))
            try:
                new_nodes = _apply(model, fusion, match, veto)
            except Unrelated:
                continue
            except Refusal as refusal:
                report.refused(fusion.name, match.nodes, str(refusal))
            else:
                report.fused(fusion.name, match.nodes, new_nodes)
                break
    return report.rows()


def _matches(node: ir.Node, fusions: Sequence[Fusion]) -> Iterator[tuple[Fusion, Match]]:
    for fusion in fusions if node.graph is not None else ():
        for match in fusion.finder.ending_at(node):
            yield fusion, match


def _apply(model: ir.Model, fusion: Fusion, match: Match, veto: Veto | None) -> list[ir.Node]:
    fusion.check(match)
    emitter = edit.new_emitter(model)
    try:
        outputs = fusion.rewrite(emitter, match)
        _require_private_intermediates(fusion, match, emitter.nodes)
        try:
            edit.annotate(model, emitter)
        except ValueError as error:  # a shape rule's objection
            raise Refusal(str(error)) from None
        if veto:
            veto(match, emitter.nodes)
    except Refusal:
        edit.discard(emitter.nodes)
        raise
    new_values = [outputs] if isinstance(outputs, ir.Value) else outputs
    edit.replace(model, match.nodes, match.outputs, emitter, new_values)
    return emitter.nodes


def _require_private_intermediates(
    fusion: Fusion, match: Match, new_nodes: Sequence[ir.Node]
) -> None:
    inside = {*match.nodes, *new_nodes}
    private = (node for node in match.nodes if node.op_type not in fusion.shareable)
    for value in (value for node in private for value in node.outputs):
        if value in match.outputs:
            continue
        if value.is_graph_output():
            raise Refusal(f"the intermediate {value.name!r} is also a graph output")
        for reader, index in edit.readers(value):
            reads_only_type = (reader.op_type, index) == ("CastLike", 1)
            if reader not in inside and not reads_only_type:
                raise Refusal(f"the intermediate {value.name!r} is also read by {reader.name!r}")
