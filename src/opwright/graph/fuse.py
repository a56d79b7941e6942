"""Applies the registry's fusions to a model."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import onnx
import onnx_ir as ir

from opwright.graph import edit, shapes
from opwright.graph.expand import expand_node
from opwright.graph.explanation import note_near_miss
from opwright.graph.fusion_report import FusionRow, Report
from opwright.graph.load import load, to_proto
from opwright.graph.normalise import normalise
from opwright.graph.promote import promote_after_fusions
from opwright.graph.source import ModelLike, read_source
from opwright.output.tables import Table
from opwright.registry import store
from opwright.registry.backends import OnnxRuntimeBackend
from opwright.registry.selection import make_options
from opwright.registry.values import all_nodes, dtype_name, node_label, reads
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated
from opwright.rewrite.near_misses import near_miss
from opwright.rewrite.patterns import Patterns
from opwright.rewrite.private import readers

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


def fuse(model: ModelLike, target: str = "opwright", *, disable: Iterable[str] = ()) -> Fused:
    """Rewrite what exporters spell out into com.microsoft nodes, and report why or why not."""
    if target not in ("opwright", "onnxruntime"):
        raise ValueError(f"unknown target {target!r}; the known ones are opwright, onnxruntime")
    fusions = enabled_fusions(make_options(disable=disable).disable, lowering=False)
    stock, source = target == "onnxruntime", read_source(model)
    veto = _require_stock_nodes if stock else None
    graph = load(source)
    declared = [(value.type, value.shape) for value in graph.graph.outputs]
    # The report is clearest about the nodes as the user wrote them, so those are tried first.
    report = Report()
    shapes.infer(graph)
    apply_fusions(graph, fusions, veto, report)
    normalise(graph, shapes.infer(graph, shapes.NO_TRUST), weights=False)
    shapes.infer(graph)
    rows = apply_fusions(graph, fusions, veto, report)
    if any(row.fused for row in rows):
        promote_after_fusions(graph)
    else:  # the model goes back as it came
        graph = load(source)
        shapes.infer(graph)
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
    for node in all_nodes(model.graph):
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
    fusions = (
        fusion
        for operator in store.all_operators()
        for fusion in operator.fusions
        if fusion.lowering == lowering and fusion.name not in disabled
    )
    return sorted(fusions, key=lambda fusion: fusion.last_resort)


def apply_users_fusions(
    model: ir.Model, fusions: Iterable[Fusion], veto: Veto | None, trust: shapes.Trust
) -> list[FusionRow]:
    """A first try before normalising, since users write patterns for the nodes that they see."""
    if not (own := list(filter(store.is_users, fusions))):
        return []
    shapes.infer(model, trust)
    return apply_fusions(model, own, veto)


def apply_fusions(
    model: ir.Model, fusions: Iterable[Fusion], veto: Veto | None, report: Report | None = None
) -> list[FusionRow]:
    """One pass in graph order. New nodes are visited too, so fusions build on one another."""
    fusions = list(fusions)
    by_last_operator = _by_last_operator(fusions)
    report = report or Report()
    _report_near_misses(model, filter(store.is_users, fusions), report)
    positions: dict[ir.Node, int] = {}
    waiting: defaultdict[ir.Node, dict[ir.Node, None]] = defaultdict(dict)
    for position, node in enumerate(all_nodes(model.graph)):
        positions[node] = position
        ends = (*waiting.pop(node, ()), node)
        tries = ((n, *pair) for n in ends for pair in _matches(n, by_last_operator[n.op_type]))
        for end, fusion, found in tries:
            # A match with several ends is taken when the walk reaches the last of them.
            if later := next((n for n in found.nodes if n not in positions), None):
                waiting[later][end] = None
                continue
            if node not in found.nodes:
                continue
            match = replace(found, nodes=sorted(found.nodes, key=lambda n: -positions[n]))
            try:
                new_nodes = _apply(model, fusion, match, veto, positions)
            except Unrelated:
                continue
            except Refusal as refusal:
                report.refused(fusion.name, match.nodes, str(refusal))
                own = match.nodes[:1] if store.is_users(fusion) else []
                for shown in (*own, *(n for n in match.nodes if n.op_type in fusion.explained)):
                    note_near_miss(shown, fusion.name, str(refusal))
            else:
                report.fused(fusion.name, match.nodes, new_nodes)
                break
    return report.rows()


def _report_near_misses(model: ir.Model, fusions: Iterable[Fusion], report: Report) -> None:
    """Before any rewrite, which could hide them. Those that then fuse after all are dropped."""
    for fusion in fusions:
        if not isinstance(finder := fusion.finder, Patterns):
            continue
        for node in all_nodes(model.graph):
            if (miss := near_miss(finder.variants, node)) and not any(finder.ending_at(node)):
                report.refused(fusion.name, *miss)
                note_near_miss(node, fusion.name, miss[1])


def _by_last_operator(fusions: Iterable[Fusion]) -> defaultdict[str, list[Fusion]]:
    grouped = defaultdict(list)
    for fusion in fusions:
        for op_type in fusion.finder.by_last_operator:
            grouped[op_type].append(fusion)
    return grouped


def alternatives(
    model: ir.Model, fusions: Iterable[Fusion]
) -> Iterator[tuple[Match, Sequence[ir.Node], ir.Value]]:
    """Each match of one result, with the nodes and the value that could replace it.

    Nothing is replaced: the caller puts the nodes in the graph, or discards them.
    """
    by_last_operator = _by_last_operator(fusions)
    for node in list(model.graph):
        for fusion, match in _matches(node, by_last_operator[node.op_type]):
            emitter = edit.new_emitter(model)
            try:
                fusion.check(match)
                result = fusion.rewrite(emitter, match)
                edit.annotate(model, emitter)
            except (Refusal, ValueError):
                edit.discard(emitter.nodes)
                continue
            assert isinstance(result, ir.Value)
            yield match, emitter.nodes, result
            break


def _matches(node: ir.Node, fusions: Sequence[Fusion]) -> Iterator[tuple[Fusion, Match]]:
    for fusion in fusions if node.graph is not None else ():
        for match in fusion.finder.ending_at(node):
            yield fusion, match


def _apply(
    model: ir.Model, fusion: Fusion, match: Match, veto: Veto | None, visited: Collection[ir.Node]
) -> list[ir.Node]:
    fusion.check(match)
    early = _early_readers(match, visited)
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
    graph = match.nodes[0].graph
    assert graph is not None
    graph.insert_after(match.nodes[0], early)
    edit.replace(model, match.nodes, match.outputs, emitter, new_values)
    return emitter.nodes


def _early_readers(match: Match, visited: Collection[ir.Node]) -> list[ir.Node]:
    """The nodes that need one of the results before the match's last node, and so must move."""
    last, inside = match.nodes[0], set(match.nodes)
    results = (value for value in match.outputs if value.producer() is not last)
    if all(n in inside or n not in visited for value in results for n in value.consumers()):
        return []
    needed, early = set(match.outputs), []
    for node in last.graph or ():
        if node in inside:
            if through := [v for v in reads(node) if v in needed and v.producer() not in inside]:
                raise Refusal(f"its input {through[0].name!r} is computed from one of its results")
            if node is last:
                break
        elif not needed.isdisjoint(reads(node)):
            needed.update(node.outputs)
            early.append(node)
    return early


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
        for reader, index in readers(value):
            reads_only_type = (reader.op_type, index) == ("CastLike", 1)
            if reader not in inside and not reads_only_type:
                raise Refusal(f"the intermediate {value.name!r} is also read by {reader.name!r}")
