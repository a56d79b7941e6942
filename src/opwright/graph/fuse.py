"""Applies the registry's fusions to a model."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import onnx
import onnx_ir as ir

from opwright.graph import edit, shapes
from opwright.graph.load import fix_names, load, to_proto
from opwright.graph.source import ModelLike
from opwright.registry import store
from opwright.registry.backends import OnnxRuntimeBackend
from opwright.registry.fusion import Fusion, Match, Refusal
from opwright.registry.values import dtype_name
from opwright.registry.view import make_options
from opwright.tables import Table

Veto: TypeAlias = Callable[[Match, Sequence[ir.Node]], None]
"""Sees a match and the nodes that would replace it, and raises Refusal to keep the match."""


@dataclass(frozen=True)
class FusionRow:
    fusion: str
    node: str
    fused: bool
    reason: str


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
    graph = load(model)
    fix_names(graph)
    shapes.infer(graph)
    caveats: set[str] = set()

    def stock_only(match: Match, nodes: Sequence[ir.Node]) -> None:
        backends = [_stock_backend(node) for node in nodes if node.domain]
        caveats.update(backend.warning for backend in backends if backend.warning)

    rows = apply_fusions(graph, fusions, stock_only if target == "onnxruntime" else None)
    for caveat in sorted(caveats):
        warnings.warn(caveat, stacklevel=2)
    return Fused(to_proto(graph), Table(FusionRow, rows, sorted(caveats)))


def _stock_backend(node: ir.Node) -> OnnxRuntimeBackend:
    operator = store.find_operator(node.domain, node.op_type)
    dtype = dtype_name(node.outputs[0])
    for backend in operator.backends if operator else ():
        if isinstance(backend, OnnxRuntimeBackend) and dtype in backend.dtypes:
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
    by_last_op = defaultdict(list)
    for fusion in fusions:
        for op_type, pattern in fusion.variants:
            by_last_op[op_type].append((fusion, pattern))
    rows = []
    for node in model.graph.all_nodes():
        refusals: dict[str, str] = {}
        for fusion, pattern in by_last_op[node.op_type] if node.graph is not None else ():
            assert node.graph is not None
            found = pattern.match(model, node.graph, node, check_nodes_are_removable=False)
            if not found:
                continue
            match = Match(found.bindings, list(dict.fromkeys(found.nodes)), found.outputs)
            try:
                rows.append(
                    FusionRow(
                        fusion.name, node.name or "", True, _apply(model, fusion, match, veto)
                    )
                )
                break
            except Refusal as refusal:
                refusals.setdefault(fusion.name, str(refusal))
        else:
            rows += [FusionRow(name, node.name or "", False, why) for name, why in refusals.items()]
    return rows


def _apply(model: ir.Model, fusion: Fusion, match: Match, veto: Veto | None) -> str:
    fusion.check(match)
    _require_private_intermediates(match)
    emitter = edit.new_emitter(model)
    try:
        outputs = fusion.rewrite(emitter, match)
        edit.annotate(model, emitter)
        if veto:
            veto(match, emitter.nodes)
    except Refusal:
        edit.discard(emitter.nodes)
        raise
    before = ", ".join(node.op_type for node in reversed(match.nodes))
    after = ", ".join(node.op_type for node in emitter.nodes if node.op_type != "Constant")
    edit.replace(
        model,
        match.nodes,
        match.outputs,
        emitter,
        [outputs] if isinstance(outputs, ir.Value) else outputs,
    )
    return f"{before} became {after}"


def _require_private_intermediates(match: Match) -> None:
    for value in (value for node in match.nodes for value in node.outputs):
        if value in match.outputs:
            continue
        if value.is_graph_output():
            raise Refusal(f"the intermediate {value.name!r} is also a graph output")
        for reader in value.consumers():
            if reader not in match.nodes:
                raise Refusal(f"the intermediate {value.name!r} is also read by {reader.name!r}")
