"""From a user's model to the plan that runs it."""

import dataclasses
import gc
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import onnx
import onnx_ir as ir
import onnxruntime as ort

from opwright import _core
from opwright.graph import edit
from opwright.graph.explanation import AT_LOAD, Explanation, Route
from opwright.graph.load import UnrepresentableModel, from_proto, unique_names
from opwright.graph.lower import Lowered, lower, runs_directly
from opwright.graph.outline import OWN_BYTES
from opwright.graph.protos import all_tensors, share_constants
from opwright.graph.route import NO_KERNEL
from opwright.graph.shapes import MalformedNode, contradict
from opwright.graph.source import Source
from opwright.graph.triage import needs_analysis, why_too_new
from opwright.graph.weights import locate_weights
from opwright.registry import store
from opwright.registry.backends import DOMAIN, PythonBackend
from opwright.registry.options import Options
from opwright.registry.shape_rule import Dim
from opwright.registry.values import all_graphs, dtype_name, shape_of
from opwright.rewrite.constants import constant_tensor
from opwright.runtime.direct import direct_plan
from opwright.runtime.hosted import HostedPlan, hosted_plan, untouched_plan
from opwright.runtime.interface import Interface, NodeArg, array_of
from opwright.runtime.plan import Plan, Settings
from opwright.runtime.staged import StagedPlan

_MUCH_GARBAGE = 16 << 20
_UNTOUCHED = "the model goes to ONNX Runtime untouched"
_PLAN_NOTES = {
    "direct": "Plan: every node has a kernel, so they are called directly.",
    "hosted": "Plan: ONNX Runtime hosts the graph, and the native nodes run inside it.",
    "staged": "Plan: the graph is cut around the backends written in Python.",
}

UsedBackend: TypeAlias = tuple[str, str, PythonBackend]
"""With its operator's domain and name."""


@dataclass(frozen=True)
class Built:
    plan: Plan
    interface: Interface
    routes: list[Route]
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    hints: Mapping[str, tuple[Dim, ...]] = field(default_factory=dict)
    """The plan's extra outputs, each with the shape that it must turn out to hold."""
    backends: frozenset[UsedBackend] = frozenset()
    left_garbage: bool = False
    """Whether weights may linger in the discarded graph, until the collector next runs."""
    faults: Sequence[str] = ()

    def warn_of_faults(self) -> None:
        for fault in self.faults:
            warnings.warn(fault, stacklevel=3)

    @property
    def kind(self) -> str:
        return {HostedPlan: "hosted", StagedPlan: "staged"}.get(type(self.plan), "direct")

    def explain(self) -> Explanation:
        for warning in self.warnings:
            warnings.warn(warning, stacklevel=3)
        native = any(row.route == "native" for row in self.routes)
        plan = _PLAN_NOTES[self.kind] if native else "Plan: ONNX Runtime runs the whole graph."
        notes = [plan, *self.notes, *(f"Warning: {warning}." for warning in self.warnings)]
        return Explanation(self.routes, notes)


def build(source: Source, options: Options, settings: Settings, *, trusting: bool) -> Built:
    """Unless ``trusting``, nothing rests on declarations that ONNX Runtime does not enforce."""
    (proto, complete), host = source.sketch(), settings.first_host
    interface, folder = Interface(proto), None if source.path else host.weights_folder

    def as_given() -> HostedPlan:
        if host.aside:  # the options may be the caller's own, which must not change
            return HostedPlan(source.for_onnxruntime, settings.take_host(), source.label)
        beside = source.path.parent if source.path else None
        return HostedPlan(source.data, settings.take_host(), source.label, beside)

    def untouched() -> HostedPlan:
        outline = source.outline()
        return untouched_plan(outline, locate_weights(outline, source, folder), settings)

    if source.is_ort_format:
        note = "The model is in ONNX Runtime's own format; opwright's kernels need the .onnx file."
        return Built(as_given(), interface, [], notes=[note])
    if reason := host.aside or why_too_new((o.domain, o.version) for o in proto.opset_import):
        return Built(
            as_given(), interface, untouched_routes(proto, reason), notes=[untouched_note(reason)]
        )
    as_it_is = options.precision in ("exact", "bf16") and not options.keep_exact
    if trusting and as_it_is and not host.replaced and not needs_analysis(proto):
        has_weights = any(tensor.external_data for tensor, _ in all_tensors(proto))
        plan = untouched() if complete or has_weights else as_given()
        interface.outputs = list(map(_as_hosted, interface.outputs, plan.session.get_outputs()))
        return Built(plan, interface, _all_hosted(proto, NO_KERNEL))

    proto = proto if complete else source.outline()
    if not (host.replaced or options.keep_exact or store.has_users_fusions()):
        share_constants(proto.graph)  # any of those could single one out
    # The graph is full of cycles. Until they are collected, they must not keep a file alive.
    blobs = {**locate_weights(proto, source, folder), OWN_BYTES: weakref.proxy(source.blob)}
    inline_bytes = proto.ByteSize()
    try:
        model = from_proto(proto, source.label, blobs)
        _replace_initializers(model, host.replaced)
        if not trusting:
            _forget_promises(model)
        lowered = lower(
            model,
            options,
            hosted=settings.drop_in,
            hints=trusting and not settings.drop_in,
            guesses=trusting,
            needed=not trusting or bool(host.replaced),
        )
    except (UnrepresentableModel, MalformedNode) as error:
        return Built(untouched(), interface, untouched_routes(proto, str(error)))
    interface.assume(lowered.guessed)
    interface.outputs = list(map(_with_inferred_shape, interface.outputs, model.graph.outputs))
    if settings.drop_in:
        for value, arg in zip(model.graph.outputs, interface.outputs, strict=True):
            value.shape = ir.Shape(arg.shape) if arg.ranked else value.shape
    hints = dict(zip(lowered.hints.outputs, lowered.hints.shapes, strict=True))
    backends = frozenset((n.domain, n.op_type, b) for n, (b, _) in lowered.python_nodes.items())
    chosen = _plan(lowered, settings) if lowered.changed else untouched()
    garbage = inline_bytes > _MUCH_GARBAGE or any(r.reason == AT_LOAD for r in lowered.routes)
    explained = lowered.routes, lowered.warnings, lowered.notes
    return Built(chosen, interface, *explained, hints, backends, garbage, lowered.faults)


def release_garbage(source: Source, built: Built) -> None:
    """Once `build` has returned, and so no longer holds the graph."""
    if source.blob.size > _MUCH_GARBAGE:
        if built.left_garbage:
            gc.collect()
        _core.trim_heap()


def _plan(lowered: Lowered, settings: Settings) -> Plan:
    if lowered.python_nodes:
        return StagedPlan(lowered, partial(_plan_graph, settings=settings))
    return _plan_graph(lowered.model, settings)


def _plan_graph(model: ir.Model, settings: Settings) -> Plan:
    ours = {node for node in model.graph if node.domain == DOMAIN}
    if not settings.drop_in and runs_directly(model.graph, ours):
        return direct_plan(model.graph, settings)
    return hosted_plan(model, settings)


def untouched_routes(proto: onnx.ModelProto, reason: str) -> list[Route]:
    return _all_hosted(proto, f"{_UNTOUCHED}: {reason}")


def untouched_note(reason: str) -> str:
    return f"{_UNTOUCHED[0].upper()}{_UNTOUCHED[1:]}: {reason}."


def _all_hosted(proto: onnx.ModelProto, reason: str) -> list[Route]:
    nodes = proto.graph.node
    names = unique_names([node.name or node.op_type for node in nodes])
    return [
        Route(name, node.op_type, "onnxruntime", None, reason)
        for name, node in zip(names, nodes, strict=True)
        if node.op_type != "Constant"
    ]


def _replace_initializers(model: ir.Model, replaced: Mapping[str, ort.OrtValue]) -> None:
    """What ``add_initializer`` gives must be what is folded and packed."""
    for graph in all_graphs(model.graph) if replaced else ():
        for name, value in edit.values_by_name(graph).items():
            # To ONNX Runtime, a Constant is an initializer too.
            old = value.const_value or constant_tensor(value)
            if old is None or name not in replaced:
                continue
            tensor = ir.tensor(array_of(replaced[name]), name=name)
            if tensor.dtype != old.dtype:
                raise TypeError(
                    f"configure replaces {name!r}, which is {old.dtype.numpy().name}, "
                    f"by a tensor of {tensor.dtype.numpy().name}"
                )
            if (node := value.producer()) is None:
                value.const_value = tensor
            else:
                node.attributes.clear()
                node.attributes["value"] = ir.AttrTensor("value", tensor)


def _forget_promises(model: ir.Model) -> None:
    for value in model.graph.inputs:
        shape = shape_of(value)
        value.shape = ir.Shape(d if isinstance(d, int) else None for d in shape) if shape else None


def _as_hosted(arg: NodeArg, hosted: ort.NodeArg) -> NodeArg:
    return dataclasses.replace(arg, shape=hosted.shape, ranked=True) if hosted.shape else arg


def _with_inferred_shape(arg: NodeArg, value: ir.Value) -> NodeArg:
    shape = shape_of(value)
    if shape is None or not dtype_name(value):
        return arg
    if arg.ranked and not contradict(arg.shape, shape):
        # As ONNX Runtime has it: what the model declares stands, but a number replaces a name.
        pairs = zip(arg.shape, shape, strict=True)
        shape = tuple(new if old is None or isinstance(new, int) else old for old, new in pairs)
    return dataclasses.replace(arg, shape=list(shape), ranked=True)
