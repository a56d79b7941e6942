"""The steps from a loaded model to one that can run: infer, fuse, route, promote, rename."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

from opwright.graph import edit, shapes
from opwright.graph.expand import expand_node
from opwright.graph.fuse import apply_fusions, enabled_fusions
from opwright.graph.load import fix_names
from opwright.graph.promote import promote
from opwright.graph.route import Choice, choose, kernel_type
from opwright.registry import store
from opwright.registry.backends import DOMAIN, NativeBackend, PythonBackend
from opwright.registry.fusion import Match, Refusal
from opwright.registry.options import Options
from opwright.registry.values import constant_tensor, dtype_name, node_label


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


def runs_directly(graph: ir.Graph, native: Collection[ir.Node]) -> bool:
    """Can kernels alone, with no ONNX Runtime, turn the inputs into the outputs?"""
    return (
        all(node in native or is_constant_node(node) for node in graph)
        and all(value.producer() in native for value in graph.outputs)
        and all(dtype_name(v) and v.uses() and not v.is_initializer() for v in graph.inputs)
    )


def is_constant_node(node: ir.Node) -> bool:
    return (
        node.op_identifier() == ("", "Constant", "")
        and constant_tensor(node.outputs[0]) is not None
    )


def lower(model: ir.Model, options: Options, *, portable: bool = False) -> Lowered:
    """Rewrite a model in place. A ``portable`` result is for stock ONNX Runtime on any CPU."""
    fix_names(model)
    shapes.infer(model)
    original = list(model.graph.all_nodes())
    _fuse(model, options)
    choices = _route(model, options)

    native = {n: c.backend for n, c in choices.items() if isinstance(c.backend, NativeBackend)}
    promoted: set[ir.Node] = set()
    if portable or not runs_directly(model.graph, native):
        promoted = promote(
            model,
            {
                n: native[n].half_inputs if n in native else None
                for n, c in choices.items()
                if c.is_ours
            },
        )
    fix_names(model)

    routes, python_nodes = [], {}
    for node, choice in choices.items():
        if node in native:
            routes.append(_lower_native(model, node, native[node], choice, options, portable))
        elif isinstance(choice.backend, PythonBackend):
            kernel = choice.backend.kernel_name(choice.dtype, options)
            python_nodes[node] = choice.backend, kernel
            routes.append(Route(node.name or "", node.op_type, "native", kernel, choice.reason))
        elif node in promoted:
            reason = f"{choice.reason}; ONNX Runtime computes it in float32"
            routes.append(Route(node.name or "", node.op_type, "promoted", None, reason))
        elif not is_constant_node(node):
            routes.append(Route(node.name or "", node.op_type, "onnxruntime", None, choice.reason))
    warnings = {
        c.backend.warning: None for c in choices.values() if c.backend and c.backend.warning
    }
    changed = bool(native or promoted) or original != list(choices) or DOMAIN in model.opset_imports
    return Lowered(model, routes, list(warnings), python_nodes, changed)


def _fuse(model: ir.Model, options: Options) -> None:
    def only_onto_kernels(match: Match, new_nodes: Sequence[ir.Node]) -> None:
        # Fusing into ONNX Runtime's own kernels could break a model that was right.
        for node in new_nodes:
            if node.domain:
                choice = choose(model, node, options, match.nodes[0].graph)
                if not choice.is_ours:
                    raise Refusal(choice.reason)
        for node in match.nodes:
            if isinstance(choose(model, node, options).backend, PythonBackend):
                raise Refusal(f"{node_label(node)} has a backend of the user's")

    for lowering in (False, True):
        apply_fusions(model, enabled_fusions(options.disable, lowering=lowering), only_onto_kernels)


def _route(model: ir.Model, options: Options) -> dict[ir.Node, Choice]:
    choices = {}
    for node in model.graph.all_nodes():
        if node.graph is None:
            continue
        choice = choose(model, node, options)
        operator = store.find_operator(node.domain, node.op_type)
        if choice.backend is not None or operator is None or operator.schema is None:
            choices[node] = choice
        elif operator.decomposition is not None:
            expand_node(model, node, operator)
        else:
            raise ValueError(f"{node_label(node)} cannot run: {choice.reason}")
    return {node: choice for node, choice in choices.items() if node.graph is not None}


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
    dtype, remark = backend.configure(node, kernel_type(operator, node) or choice.dtype, options)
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
