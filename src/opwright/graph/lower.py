"""From a loaded model to one that can run: infer, normalise, fuse, route, choose types, rename."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from opwright.graph import edit, hazards, input_sizes, shapes
from opwright.graph.explanation import AT_LOAD, Route, accuracy_notes, hosted_route, settled_notes
from opwright.graph.export_faults import export_faults
from opwright.graph.fuse import Veto, apply_fusions, apply_users_fusions, enabled_fusions
from opwright.graph.hints import Hints
from opwright.graph.load import fix_names
from opwright.graph.normalise.size_sources import merge_repeats, read_sizes_at_source
from opwright.graph.padding import skip_padding
from opwright.graph.padding.batch_first import put_batch_first
from opwright.graph.padding.ends import take_ends_early
from opwright.graph.padding.region import attentions_of
from opwright.graph.precision import keep_exact
from opwright.graph.precision.half import pass_bfloat16, store_weights_half
from opwright.graph.precision.int8 import quantise_weights, take_ranges_by_row
from opwright.graph.precision.ranges import link_ranges
from opwright.graph.precision.tied_tables import multiply_by_tied_tables
from opwright.graph.prepare import prepare
from opwright.graph.promote import promote, rounds_between_nodes
from opwright.graph.route import NO_KERNEL, Choice, adapt_nodes, choose, route_nodes
from opwright.registry import store
from opwright.registry.backends import (
    DOMAIN,
    ML_DOMAIN,
    AdaptedBackend,
    NativeBackend,
    PythonBackend,
)
from opwright.registry.compiled import CompiledBackend
from opwright.registry.options import NARROW_VALUES, PADDING, Options
from opwright.registry.values import all_nodes, dtype_name, node_label
from opwright.rewrite.constants import constant_tensor
from opwright.rewrite.fusion import Match, Refusal


@dataclass(frozen=True)
class Lowered:
    model: ir.Model
    routes: list[Route]
    warnings: list[str]
    python_nodes: dict[ir.Node, tuple[PythonBackend, str]]
    """With the backend and its kernel's name."""
    changed: bool
    """If not, ONNX Runtime may as well run the user's own model, which the routes describe."""
    notes: list[str]
    hints: Hints
    originals: Mapping[str, ir.Value]
    faults: list[str]
    """Of the model itself. Unlike the other warnings, these are raised as it loads."""
    guessed: input_sizes.Shapes
    """As `Prepared` has them."""

    def value_of(self, name: str) -> ir.Value | None:
        """What now holds the user's value of that name. None if it lies inside a fused node."""
        return edit.successor(self.originals[name])


def runs_directly(graph: ir.Graph, native: Collection[ir.Node]) -> bool:
    """Can kernels alone, with no ONNX Runtime, turn the inputs into the outputs?"""
    steps = {node for node in graph if node in native or edit.is_inserted_cast(node)}
    return (
        bool(native)
        and all(node in steps or is_constant_node(node) for node in graph)
        and all(value.producer() in steps for value in graph.outputs)
        and all(dtype_name(v) and v.uses() and not v.is_initializer() for v in graph.inputs)
    )


def is_constant_node(node: ir.Node) -> bool:
    return (
        node.op_identifier() == ("", "Constant", "")
        and constant_tensor(node.outputs[0]) is not None
    )


def lower(
    model: ir.Model,
    options: Options,
    *,
    portable: bool = False,
    hints: bool = True,
    guesses: bool = False,
    needed: bool = False,
    hosted: bool = False,
) -> Lowered:
    """Rewrite a model in place. A ``portable`` result is for stock ONNX Runtime on any CPU.

    ``hints`` lets declared shapes fill in where nothing can be inferred, and ``guesses`` lets sizes
    of different names count as equal. If ``needed``, the result will run even where none of it is
    ours. If ``hosted``, ONNX Runtime will run it in any case.
    """
    given, originals = list(all_nodes(model.graph)), edit.values_by_name(model.graph)
    keep_exact(model, options.keep_exact)
    trust = shapes.Trust(hints="shapes" if hints else "none", outputs=portable, names=False)
    veto = _only_onto_kernels(model, options)
    stages = [enabled_fusions(options.disable, lowering=lowering) for lowering in (False, True)]
    early = apply_users_fusions(model, stages[0], veto, trust)

    declared = input_sizes.input_shapes(model)
    prepared = prepare(model, options, trust, portable=portable, guesses=guesses)
    inference, watched, computed = prepared.inference, prepared.hints, prepared.computed
    respelled = list(all_nodes(model.graph))
    apply_fusions(model, stages[0], veto)
    unlowered = set(all_nodes(model.graph)) - {*respelled} | {*prepared.after}
    adapt_nodes(model, options)
    apply_fusions(model, stages[1], veto)
    remarks = take_ranges_by_row(model) if options.precision == "int8" else []
    faults = export_faults(model)
    padding = _rewrite_around_attention(model, options, trust)
    if options.precision == "int8":
        remarks += quantise_weights(model, options)
        apply_fusions(model, stages[1], veto)
    multiply_by_tied_tables(model, options)  # after int8, which would round their inputs
    choices, folded = route_nodes(model, options)
    fused = respelled != list(choices) or any(row.fused for row in early)

    if options.precision == "fp16":
        remarks += store_weights_half(model, choices)
    promoted = _choose_types(model, choices, portable or hosted)
    link_ranges(model, choices)
    if portable and inference.hinted:
        shapes.infer(model, dataclasses.replace(trust, hints="none"))
    watched.hide()
    unsafe = hazards.defuse(model) or inference.doubts_declarations or bool(watched.nodes)
    fix_names(model)

    ours = DOMAIN in model.opset_imports or any(choice.is_ours for choice in choices.values())
    in_bfloat16 = any(dtype_name(value) == "bfloat16" for value in model.graph.outputs)
    halved = options.precision == "fp16" and any(map(edit.is_inserted_cast, model.graph))
    changed = any((portable, needed, ours, fused, promoted, unsafe, in_bfloat16, halved))
    notes = accuracy_notes(node for node, choice in choices.items() if not choice.is_ours)
    notes += remarks + padding
    if changed:
        notes[:0] = settled_notes(prepared.before, [*prepared.after, *computed])
        routes = [hosted_route(node, AT_LOAD) for node in computed]
        routes += (Route(node.name or "", node.op_type, "native", None, AT_LOAD) for node in folded)
        checks = set(watched.nodes)
        shown = {n: c for n, c in choices.items() if n.graph is not None and n not in checks}
    else:
        routes, shown = [], {node: choices.get(node, Choice(NO_KERNEL)) for node in given}

    python_nodes = {}
    for node, choice in shown.items():
        if isinstance(choice.backend, NativeBackend):
            route = _lower_native(model, node, choice.backend, choice, options, portable)
            routes += [route] if choice.backend.family else []
        elif isinstance(choice.backend, PythonBackend):
            kernel = choice.backend.kernel_name(choice.dtype, options)
            python_nodes[node] = choice.backend, kernel
            routes.append(Route(node.name or "", node.op_type, "native", kernel, choice.reason))
        elif node.op_type != "Constant" and (node in unlowered or edit.history([node])):
            routes.append(hosted_route(node, choice.reason, promoted=node in promoted))
    if not portable and NARROW_VALUES not in options.disable:
        notes += pass_bfloat16(model, choices, options)
    warnings = {
        c.backend.warning: None for c in choices.values() if c.backend and c.backend.warning
    }
    input_sizes.restore_names(model, declared)
    return Lowered(
        model,
        routes,
        [*warnings, *faults],
        python_nodes,
        changed,
        notes,
        watched,
        originals,
        faults,
        prepared.guessed if changed else {},
    )


def _rewrite_around_attention(model: ir.Model, options: Options, trust: shapes.Trust) -> list[str]:
    """Returns the notes on padding."""
    if not attentions_of(model):
        return ["Padding: none is skipped, since no attention runs on our kernels."] * (
            options.padding == "skip"
        )
    inference = shapes.infer(model, trust)
    read_sizes_at_source(model, inference)
    merge_repeats(model)
    if PADDING not in options.disable and put_batch_first(model, inference):
        inference = shapes.infer(model, trust)
    notes = [] if PADDING in options.disable else take_ends_early(model, inference)
    return notes + skip_padding(model, shapes.infer(model, trust) if notes else inference, options)


def _choose_types(model: ir.Model, choices: Mapping[ir.Node, Choice], hosted: bool) -> set[ir.Node]:
    """Returns the nodes that now compute in float32."""
    native = {n: c.backend for n, c in choices.items() if isinstance(c.backend, NativeBackend)}
    if not hosted and runs_directly(model.graph, native) and not rounds_between_nodes(model.graph):
        return set()  # each kernel widens as it reads and rounds once, which comes to the same
    ours = (node for node, choice in choices.items() if choice.is_ours)
    return promote(model, {n: native[n].half_inputs if n in native else None for n in ours})


def _only_onto_kernels(model: ir.Model, options: Options) -> Veto:
    with_users_backends = {
        operator.op_type
        for operator in store.all_operators()
        if any(isinstance(b, PythonBackend | CompiledBackend) for b in operator.backends)
    }

    def veto(match: Match, new_nodes: Sequence[ir.Node]) -> None:
        # Fusing into ONNX Runtime's own kernels could break a model that was right.
        for node in new_nodes:
            if node.domain not in ("", ML_DOMAIN):
                choice = choose(model, node, options, match.nodes[0].graph)
                if not choice.is_ours:
                    raise Refusal(choice.reason)
        for node in (node for node in match.nodes if node.op_type in with_users_backends):
            if choose(model, node, options).is_users:
                raise Refusal(f"{node_label(node)} has a backend of the user's")

    return veto


def _lower_native(
    model: ir.Model,
    node: ir.Node,
    backend: NativeBackend,
    choice: Choice,
    options: Options,
    portable: bool,
) -> Route:
    remark = backend.configure(node, options)
    kernel = backend.kernel_of(node, options)
    if not portable:
        node.attributes.update({k: ir.AttrString(k, v) for k, v in backend.target(options).items()})
    node.domain = DOMAIN
    model.opset_imports[DOMAIN] = 1
    parts = edit.origins(node)
    adapted = _adapted_to(node.op_type)
    op_type = next((part for part in parts if part in adapted), node.op_type)
    node.op_type = backend.op_type
    fused = f"fuses {', '.join(parts)}" if parts != [op_type] else None
    reason = "; ".join(filter(None, (fused, choice.reason, remark)))
    return Route(edit.users_name(node), op_type, "native", kernel, reason)


def _adapted_to(op_type: str) -> set[str]:
    """The operators whose nodes become this one of ours, and keep their own names in its row."""
    return {
        operator.op_type
        for operator in store.snapshot().values()
        for backend in operator.backends
        if isinstance(backend, AdaptedBackend) and backend.op_type == op_type
    }
