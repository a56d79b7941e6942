"""Reverse-mode differentiation: walks the graph backwards, and asks each operator for its rule."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import takewhile

import onnx
import onnx.version_converter
import onnx_ir as ir

from opwright.dtypes import HALF_TYPES
from opwright.graph import edit, shapes
from opwright.graph.fuse import alternatives, enabled_fusions
from opwright.graph.load import load, to_proto
from opwright.graph.source import ModelLike
from opwright.registry import store
from opwright.registry.operator import Operator
from opwright.registry.values import dtype_name, reads, shape_of, shape_text
from opwright.rewrite.backward import Backward

_OLDEST_OPSET = 13  # Softmax meant something else before, and axes could not be computed
_SCATTERS_ADD = 16  # the opset from which they can, as a Gather's gradient must
_FLOATS = ("float32", "float64", *HALF_TYPES)


def gradient(
    model: ModelLike,
    wrt: str | Iterable[str],
    of: str | None = None,
    *,
    keep_outputs: bool = False,
) -> onnx.ModelProto:
    """A model that computes the gradient of ``of`` with respect to each value in ``wrt``.

    It takes the model's inputs and ``grad_<of>``, the upstream gradient, which is shaped like
    ``of``. It returns ``grad_<name>`` for each name in ``wrt``, in that order.

    Args:
        model: A ModelProto, a path or bytes. An opset too old for the rules is raised to 16.
        wrt: Names of inputs, initializers or values inside the graph.
        of: The name of a value; by default the model's only output.
        keep_outputs: Also return the model's own outputs, after the gradients.
    """
    wrt = [wrt] if isinstance(wrt, str) else list(wrt)
    loaded = _in_a_recent_opset(load(model), wrt)
    graph, opset = loaded.graph, loaded.opset_imports[""]
    values = edit.values_by_name(graph)
    target = _float_value(values, "of", _only_output(graph) if of is None else of)
    sources = [_float_value(values, "wrt", n) for n in wrt]
    if not sources:
        raise ValueError("wrt is empty; name the values to differentiate with respect to")
    kept = list(graph.outputs) if keep_outputs else []
    names = [f"grad_{value.name}" for value in (target, *sources)]
    _free_names(names, values, fixed=[*graph.inputs, *kept])

    seed = ir.Value(name=names[0], type=target.type, shape=target.shape)
    sweep = _Sweep(graph, opset, _steadier_forms(loaded, sources))
    results = sweep.run(sources, target, seed)
    for result, name in zip(results, names[1:], strict=True):
        result.name = name
    graph.inputs.append(seed)
    graph.extend(sweep.g.nodes)
    graph.outputs.clear()
    graph.outputs.extend([*results, *kept])
    edit.prune(graph)
    for node in graph:
        operator = store.find_operator(node.domain, node.op_type)
        loaded.opset_imports.setdefault(node.domain, operator.since if operator else 1)
    return to_proto(loaded)


def _in_a_recent_opset(model: ir.Model, wrt: Sequence[str]) -> ir.Model:
    """With its shapes inferred."""
    trust = shapes.Trust(hints="ranks", outputs=False)
    opset = model.opset_imports.setdefault("", edit.new_emitter(model).opset)
    shapes.infer(model, trust)
    sources = (value for name, value in edit.values_by_name(model.graph).items() if name in wrt)
    dependents = _dependents(model.graph, sources)
    gathers = (
        n for n in model.graph if n.op_type.startswith("Gather") and n.outputs[0] in dependents
    )
    if opset >= _SCATTERS_ADD or (opset >= _OLDEST_OPSET and not any(gathers)):
        return model
    try:
        raised = load(onnx.version_converter.convert_version(to_proto(model), _SCATTERS_ADD))
    except (
        RuntimeError,
        onnx.version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise ValueError(
            f"these gradients need opset {_SCATTERS_ADD}, and onnx cannot raise this model from "
            f"{opset}; export it again ({' '.join(str(error).split())})"
        ) from None
    shapes.infer(raised, trust)
    return raised


def _only_output(graph: ir.Graph) -> str:
    names = [value.name or "" for value in graph.outputs]
    if len(names) != 1:
        raise ValueError(f"the model has the outputs {names}; choose one with of=")
    return names[0]


def _float_value(values: dict[str, ir.Value], argument: str, name: str) -> ir.Value:
    if not isinstance(name, str):
        raise TypeError(f"{argument} takes the names of values, not {name!r}")
    if name not in values:
        edges = [n for n, v in values.items() if v.producer() is None or v.is_graph_output()]
        raise ValueError(f"{argument} names {name!r}, but the model has no such value: {edges}")
    if (dtype := dtype_name(values[name])) not in _FLOATS:
        raise TypeError(
            f"{argument} names {name!r}, whose type is {dtype or 'unknown'}; "
            "only floating-point tensors have gradients"
        )
    return values[name]


def _free_names(names: list[str], values: dict[str, ir.Value], fixed: list[ir.Value]) -> None:
    """Move inner values out of the way of the gradients' names."""
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"{name.removeprefix('grad_')!r} is named twice in wrt and of")
        if (holder := values.get(name)) in fixed:
            raise ValueError(f"the model has an input or output called {name!r}; rename it first")
        if holder is not None:
            while name in values or name in names:
                name += "_forward"
            holder.name, values[name] = name, holder


def _dependents(nodes: Iterable[ir.Node], sources: Iterable[ir.Value]) -> set[ir.Value]:
    """The values that change smoothly with the sources: no index, shape or mask does."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(reads(node)):
            found.update(v for v in node.outputs if "float" in (dtype_name(v) or "float"))
    return found


def _steadier_forms(model: ir.Model, sources: list[ir.Value]) -> dict[ir.Value, ir.Value]:
    """Fused nodes, added beside the patterns that cancel, through which their gradients flow."""
    fusions = [fusion for fusion in enabled_fusions(frozenset(), lowering=False) if fusion.cancels]
    dependents, forms = _dependents(model.graph, sources), {}
    for match, nodes, result in alternatives(model, fusions):
        inner = {value for node in match.nodes for value in node.outputs}
        read = {value for node in nodes for value in node.inputs}
        bypassed = {value for node in match.nodes for value in node.inputs} - inner - read
        ruled = (store.find_operator(n.domain, n.op_type) for n in nodes if n.inputs)
        if (
            bypassed.isdisjoint(dependents)
            and inner.isdisjoint(sources)
            and all(operator and operator.gradient for operator in ruled)
        ):
            model.graph.insert_before(match.nodes[0], nodes)
            forms[match.outputs[0]] = result
        else:
            edit.discard(nodes)
    return forms


class _Sweep:
    """Half-precision values are widened, so that rules and sums see only float32 and float64."""

    def __init__(self, graph: ir.Graph, opset: int, forms: Mapping[ir.Value, ir.Value]) -> None:
        self._graph, self._forms = graph, forms
        self.g = Backward(opset, shapes.annotating(opset))
        self._terms: defaultdict[ir.Value, list[ir.Value]] = defaultdict(list)
        self._widened: dict[ir.Value, ir.Value] = {}

    def run(self, sources: list[ir.Value], target: ir.Value, seed: ir.Value) -> list[ir.Value]:
        self._terms[target].append(self._wide(seed))
        dependents = _dependents(self._graph, sources)
        for node in reversed(self._graph):
            if node.outputs and (form := self._forms.get(node.outputs[0])):
                self._terms[form] = self._terms.pop(node.outputs[0], [])
            elif self._lies_on_a_path(node, dependents):
                with shapes.naming(node):
                    self._differentiate(node, dependents)
                self._name_new_nodes(node.name)
        results: list[ir.Value] = []
        for source in sources:
            result = self.g.cast(self._total(source), dtype_name(source) or "")
            # An output needs a value of its own, to carry its name.
            if result.producer() not in self.g.nodes or result in results:
                result = self.g.Identity(result)
            result.type, result.shape = source.type, source.shape
            results.append(result)
            self._name_new_nodes(source.name)
        return results

    def _lies_on_a_path(self, node: ir.Node, dependents: set[ir.Value]) -> bool:
        return any(self._terms[v] for v in node.outputs) and not dependents.isdisjoint(reads(node))

    def _name_new_nodes(self, origin: str | None) -> None:
        for node in takewhile(lambda node: not node.name, reversed(self.g.nodes)):
            node.name = f"grad/{origin}/{node.op_type}"

    def _wide(self, value: ir.Value) -> ir.Value:
        if dtype_name(value) in HALF_TYPES and value not in self._widened:
            self._widened[value] = self.g.cast(value, "float32")
        return self._widened.get(value, value)

    def _total(self, value: ir.Value) -> ir.Value:
        terms = self._terms[value] or [self.g.zeros_like(self._wide(value))]
        self._terms[value] = [total := reduce(self.g.Add, terms)]
        return total

    def _differentiate(self, node: ir.Node, dependents: set[ir.Value]) -> None:
        operator = store.find_operator(node.domain, node.op_type)
        if operator and operator.gradient is None and operator.decomposition:
            return self._through_decomposition(operator, node, dependents)
        if operator is None or operator.gradient is None:
            raise ValueError(
                f"{node.op_type} has no gradient rule; give it one with register_operator"
            )
        inputs = [None if value is None else self._wide(value) for value in node.inputs]
        upstream = [self._total(v) if v in dependents else None for v in node.outputs]
        several = len(operator.schema.outputs if operator.schema else upstream) > 1
        self.g.outputs = [self._wide(value) for value in node.outputs]
        returned = operator.gradient(
            self.g, upstream if several else upstream[0], *inputs, **operator.attributes_of(node)
        )
        terms = returned if isinstance(returned, Sequence) else [returned]
        for index, value in enumerate(node.inputs):
            if value is None or value not in dependents:
                continue
            if returned is None or index >= len(terms):
                raise ValueError(f"its gradient rule gives nothing for input {value.name!r}")
            if (term := terms[index]) is not None:
                self._terms[value].append(self._conform(term, self._wide(value), value.name))

    def _through_decomposition(
        self, operator: Operator, node: ir.Node, dependents: set[ir.Value]
    ) -> None:
        """The node itself stays, for whatever reads it; its parts are computed again."""
        first = len(self.g.nodes)
        results = operator.decompose(self.g, node)
        parts = self.g.nodes[first:]
        for output, result in zip(node.outputs, results, strict=False):
            if result is not None:
                self._terms[result] += self._terms[output]
        dependents = _dependents(parts, dependents)
        for part in reversed(parts):
            if self._lies_on_a_path(part, dependents):
                self._differentiate(part, dependents)

    def _conform(self, term: ir.Value, value: ir.Value, name: str | None) -> ir.Value:
        """A gradient has its value's type and shape, which a rule's nodes may not show."""
        if not isinstance(term, ir.Value):
            raise TypeError(f"its gradient rule must return values that g made, not {term!r}")
        if dtype := dtype_name(value):
            term = self.g.cast(term, dtype)
        if shapes.contradict(shape_of(term), shape_of(value)):
            raise ValueError(
                f"its gradient rule gives {name!r}, which is {shape_text(value)}, "
                f"a gradient of shape {shape_text(term)}; see g.unbroadcast"
            )
        if value.shape is not None and term.producer() is not None:
            term.shape = value.shape
        return term
