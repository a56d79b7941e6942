"""From a loaded model to one that can run: infer, normalise, fuse, route, choose types, rename."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from opwright import _core
from opwright.dtypes import kernel_ready
from opwright.graph import edit, hazards, shapes
from opwright.graph.expand import expand_node
from opwright.graph.fuse import Veto, apply_fusions, apply_users_fusions, enabled_fusions
from opwright.graph.hints import Hints, watch_hints
from opwright.graph.load import fix_names
from opwright.graph.normalise import normalise
from opwright.graph.normalise.folding import is_worth_storing
from opwright.graph.promote import promote, rounds_between_nodes
from opwright.graph.route import NO_KERNEL, Choice, choose, kernel_type
from opwright.registry import store
from opwright.registry.backends import DOMAIN, NativeBackend, PythonBackend
from opwright.registry.fusion import Match, Refusal
from opwright.registry.options import Options
from opwright.registry.values import (
    attribute_values,
    constant,
    constant_tensor,
    dtype_name,
    node_label,
)

_AT_LOAD = "its inputs are constant, so it is computed once, at load"


@dataclass(frozen=True)
class Route:
    node: str
    op_type: str
    route: Literal["native", "promoted", "onnxruntime"]
    kernel: str | None
    """The usage name, for a native route."""
    reason: str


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
    needed: bool = False,
) -> Lowered:
    """Rewrite a model in place. A ``portable`` result is for stock ONNX Runtime on any CPU.

    ``hints`` lets declared shapes fill in where nothing can be inferred. If ``needed``, the result
    will run even where none of it is ours.
    """
    given = list(model.graph.all_nodes())
    originals = edit.values_by_name(model.graph)
    veto, trust = (
        _only_onto_kernels(model, options),
        shapes.Trust(hints="shapes" if hints else "none"),
    )
    fusions = [enabled_fusions(options.disable, lowering=lowering) for lowering in (False, True)]
    early = apply_users_fusions(model, fusions[0], veto, trust)

    # Only a Session can check what it took on trust.
    inference = shapes.infer(model, shapes.NO_TRUST if portable else trust)
    watched = watch_hints(model, inference)
    before = list(model.graph.all_nodes())
    computed = normalise(model, inference)
    dropped = _dropped(before, computed, model)
    if portable:
        inference = shapes.infer(model, trust)
    normalised = list(model.graph.all_nodes())
    for stage in fusions:
        apply_fusions(model, stage, veto)
    choices, folded = _route(model, options)
    rewritten = normalised != list(choices) or any(row.fused for row in early)

    native = {n: c.backend for n, c in choices.items() if isinstance(c.backend, NativeBackend)}
    promoted: set[ir.Node] = set()
    if portable or not runs_directly(model.graph, native) or rounds_between_nodes(model.graph):
        ours = (node for node, choice in choices.items() if choice.is_ours)
        promoted = promote(model, {n: native[n].half_inputs if n in native else None for n in ours})
    if portable and inference.hinted:
        shapes.infer(model, shapes.Trust(hints="none"))
    watched.hide()
    unsafe = hazards.defuse(model) or inference.doubts_declarations or bool(watched.shapes)
    fix_names(model)

    python_nodes = {
        node: (choice.backend, choice.backend.kernel_name(choice.dtype, options))
        for node, choice in choices.items()
        if isinstance(choice.backend, PythonBackend)
    }
    warnings = [c.backend.warning for c in choices.values() if c.backend and c.backend.warning]
    changed = bool(native or promoted or python_nodes) or rewritten or unsafe
    changed = changed or portable or needed or DOMAIN in model.opset_imports
    changed = changed or any(dtype_name(value) == "bfloat16" for value in model.graph.outputs)

    def route(node: ir.Node, choice: Choice) -> Route:
        if node in native:
            return _lower_native(model, node, native[node], choice, options, portable)
        if node in python_nodes:
            return Route(
                node.name or "", node.op_type, "native", python_nodes[node][1], choice.reason
            )
        if node in promoted:
            reason = f"{choice.reason}; ONNX Runtime computes it in float32"
            return Route(node.name or "", node.op_type, "promoted", None, reason)
        return Route(node.name or "", node.op_type, "onnxruntime", None, choice.reason)

    if changed:
        shown = {node: Choice(_AT_LOAD) for node in computed}
        shown |= {
            n: c for n, c in choices.items() if n.graph is not None and n not in watched.nodes
        }
    else:
        shown = {node: choices.get(node, Choice(NO_KERNEL)) for node in given}
    routes = [*folded, *(route(n, c) for n, c in shown.items() if n.op_type != "Constant")]
    notes = [*(dropped if changed else ()), *_accuracy_notes(choices)]
    unique = list(dict.fromkeys(warnings))
    return Lowered(model, routes, unique, python_nodes, changed, notes, watched, originals)


def _dropped(before: Sequence[ir.Node], computed: Sequence[ir.Node], model: ir.Model) -> list[str]:
    kept = {node.name for node in (*model.graph.all_nodes(), *computed)}
    counts = Counter(n.op_type for n in before if n.name not in kept and n.op_type != "Constant")
    listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.most_common())
    return [f"Settled at load, so they do not run: {listed}."] if counts else []


def _accuracy_notes(nodes: Collection[ir.Node]) -> Iterator[str]:
    for node in nodes:
        weights = node.inputs[1] if node.op_type in ("MatMul", "Gemm") and node.inputs[1:] else None
        source = weights.producer() if weights else None
        if source and source.op_type == "DequantizeLinear" and constant_tensor(source.inputs[0]):
            yield (
                "ONNX Runtime multiplies by quantised weights as it would without opwright, "
                "which may round the other operand to int8."
            )
            return


def _only_onto_kernels(model: ir.Model, options: Options) -> Veto:
    def veto(match: Match, new_nodes: Sequence[ir.Node]) -> None:
        # Fusing into ONNX Runtime's own kernels could break a model that was right.
        for node in new_nodes:
            if node.domain:
                choice = choose(model, node, options, match.nodes[0].graph)
                if not choice.is_ours:
                    raise Refusal(choice.reason)
        for node in match.nodes:
            if isinstance(choose(model, node, options).backend, PythonBackend):
                raise Refusal(f"{node_label(node)} has a backend of the user's")

    return veto


def _route(model: ir.Model, options: Options) -> tuple[dict[ir.Node, Choice], list[Route]]:
    """The choice for each node, and the routes of those that a kernel has computed at once."""
    choices, folded = {}, []
    for node in model.graph.all_nodes():
        if node.graph is None:
            continue
        choice = choose(model, node, options)
        operator = store.find_operator(node.domain, node.op_type)
        if isinstance(choice.backend, NativeBackend) and _fold_on_kernel(node, choice, options):
            folded.append(Route(node.name or "", node.op_type, "native", None, _AT_LOAD))
        elif choice.backend is not None or operator is None or operator.schema is None:
            choices[node] = choice
        elif operator.decomposition is not None:
            expand_node(model, node, operator)
        else:
            raise ValueError(f"{node_label(node)} cannot run: {choice.reason}")
    return {node: choice for node, choice in choices.items() if node.graph is not None}, folded


def _fold_on_kernel(node: ir.Node, choice: Choice, options: Options) -> bool:
    """ONNX Runtime would have folded its own node, and cannot fold ours."""
    if not all(map(constant_tensor, node.inputs)) or not is_worth_storing(node):
        return False
    assert isinstance(choice.backend, NativeBackend)
    attributes = {**attribute_values(node), "isa": choice.backend.isa(choice.dtype, options)}
    arrays = tuple(kernel_ready(a) for value in node.inputs if (a := constant(value)) is not None)
    results = _core.Node(node.op_type, attributes, node_label(node)).run(arrays, threads=1)
    arrays = results if isinstance(results, tuple) else (results,)
    for value, array in zip(node.outputs, arrays, strict=True):
        if edit.is_read(value):
            edit.make_constant(value, ir.tensor(array))
    return node.graph is None


def _lower_native(
    model: ir.Model,
    node: ir.Node,
    backend: NativeBackend,
    choice: Choice,
    options: Options,
    portable: bool,
) -> Route:
    operator = store.find_operator(node.domain, node.op_type)
    assert operator is not None
    # Promotion may have widened the node since it was routed.
    dtype, isa, remark = backend.configure(
        node, kernel_type(operator, node) or choice.dtype, options
    )
    options = dataclasses.replace(options, isa=isa)
    if not portable:
        node.attributes["isa"] = ir.AttrString("isa", backend.isa(dtype, options))
    node.domain = DOMAIN
    model.opset_imports[DOMAIN] = 1
    parts = edit.origins(node)
    fused = f"fuses {', '.join(parts)}" if parts != [node.op_type] else None
    reason = "; ".join(filter(None, (fused, choice.reason, remark)))
    return Route(
        node.name or "", node.op_type, "native", backend.kernel_name(dtype, options), reason
    )
