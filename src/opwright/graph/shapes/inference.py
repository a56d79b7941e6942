"""Works a whole model's types and shapes out from its inputs and constants."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import onnx
import onnx_ir as ir

from opwright.graph.shapes.control_flow import through_subgraphs
from opwright.graph.shapes.facts import DECLARED, NOTHING, Fact, declared_shape, fact_of_tensor
from opwright.graph.shapes.nodes import NodeInference, naming
from opwright.graph.shapes.questions import question_of
from opwright.graph.shapes.sizes import Size
from opwright.registry import store
from opwright.registry.shape_rule import Dim, Shape, as_shown
from opwright.registry.values import all_graphs, dtype_name, has_subgraphs, name_of_type, shape_of
from opwright.rewrite.constants import constant_tensor


@dataclass(frozen=True)
class Trust:
    """How far a model's own word about its shapes is taken."""

    inputs: bool = True
    """That sizes of one name are equal, and that scalars are fed as scalars.
    ONNX Runtime enforces neither."""
    hints: Literal["none", "ranks", "shapes", "sizes"] = "shapes"
    """``ranks`` and ``shapes`` fill in a value of which nothing can be inferred; ``sizes`` also
    each single size that cannot."""
    outputs: bool = True
    """That the outputs are declared rightly: they stay so, and are checked if strict."""
    names: bool = True
    """That a declared name may stand for a size that has no other. Fusions would believe it, so for
    them a name is made up instead."""


NO_TRUST = Trust(inputs=False, hints="none")


def contradict(first: Shape, second: Shape) -> bool:
    """Can no tensor have both shapes?"""
    if first is None or second is None:
        return False
    return len(first) != len(second) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first, second, strict=True)
    )


class Inference(NodeInference):
    """Annotates the values in place, and checks registered operators' nodes against their schemas.

    A value's own shape has only numbers and names. `facts` has the rest.
    """

    def __init__(self, model: ir.Model, trust: Trust, strict: bool) -> None:
        super().__init__(model.opset_imports, strict, names_all=not trust.names)
        self.facts: dict[ir.Value, Fact] = {}
        self.hinted: dict[ir.Value, tuple[Dim, ...]] = {}
        """The values whose declared shapes were taken for facts."""
        self.doubts_declarations = False
        """Whether the model declares a size that does not follow from its inputs."""
        self._trust, self._main, self._depth = trust, model.graph, 0
        self._answers: dict[Hashable, list[Fact]] = {}
        if not model.meta.get(DECLARED):
            model.meta[DECLARED] = True
            _set_declarations_aside(model)
        for value in model.graph.inputs:
            self.facts[value] = self._input_fact(value)
        self._visit_nodes(model.graph)

    def fact(self, value: ir.Value | None) -> Fact:
        if value is None or value in self.facts:
            return NOTHING if value is None else self.facts[value]
        folded = constant_tensor(value)  # since this inference
        return NOTHING if folded is None else self.facts.setdefault(value, fact_of_tensor(folded))

    def facts_of(self, node: ir.Node) -> list[Fact | None]:
        return [None if value is None else self.facts.get(value, NOTHING) for value in node.inputs]

    def _input_fact(self, value: ir.Value) -> Fact:
        if not isinstance(value.type, ir.TensorType):
            return _typed(value)
        shape = shape_of(value)
        if shape is None or (not shape and not self._trust.inputs):
            return Fact(value.dtype)
        return Fact(value.dtype, tuple(self._size(dim, self._trust.inputs) for dim in shape))

    def _size(self, dim: Dim, named: bool) -> Size:
        if isinstance(dim, int):
            return dim
        return self.symbols.named(dim) if dim and named else self.symbols.new()

    def _visit_subgraph(self, graph: ir.Graph, given: Sequence[Fact]) -> list[Fact]:
        for index, value in enumerate(graph.inputs):
            self._record(value, given[index] if index < len(given) else NOTHING)
        self._depth += 1
        self._visit_nodes(graph)
        self._depth -= 1
        return [self.fact(value) for value in graph.outputs]

    def _visit_nodes(self, graph: ir.Graph) -> None:
        for value in graph.initializers.values():
            if not value.is_graph_input():
                assert value.const_value is not None
                self._record(value, fact_of_tensor(value.const_value))
        for node in graph:
            self.require_form(node)
            for index, read in enumerate(node.inputs):
                if read is not None and read.type is None:
                    self._type_from_reader(read, node, index)
            facts = self.facts_of(node)
            if has_subgraphs(node):
                results = through_subgraphs(
                    self.site(node, facts), self._visit_subgraph, self._depth
                )
            else:
                results = self._outputs_once(node, facts)
            for index, value in enumerate(node.outputs):
                if value.name != "":
                    self._record(value, results[index] if index < len(results) else NOTHING)

    def _outputs_once(self, node: ir.Node, facts: Sequence[Fact | None]) -> list[Fact]:
        operator = store.find_operator(node.domain, node.op_type)
        if operator and operator.schema:  # its rule leaves constraints that name the node
            return self.outputs(node, facts)
        question, lost = question_of(node, facts), self.symbols.count_lost
        if (results := self._answers.get(question)) is None:
            results = self.outputs(node, facts)
            # A size that is lost in two places need not be the same in both.
            if self.symbols.count_lost == lost:
                self._answers[question] = results
        return results

    def _type_from_reader(self, value: ir.Value, node: ir.Node, index: int) -> None:
        if self.fact(value).other_type is None and (dtype := self.sibling_type(node, index)):
            value.type = ir.TensorType(dtype)
            self.facts[value] = self.fact(value)._replace(dtype=dtype)

    def _record(self, value: ir.Value, fact: Fact) -> None:
        declared = declared_shape(value)
        if value.type is None:
            if fact.dtype is not None:
                value.type = ir.TensorType(fact.dtype)
        elif fact.dtype is None:
            fact = fact if fact.other_type else _typed(value)._replace(shape=fact.shape)
        elif value.dtype != fact.dtype:
            if self.strict:
                self._refuse(value, TypeError, dtype_name(value), name_of_type(fact.dtype))
            fact = _typed(value)._replace(shape=fact.shape)
        if fact.dtype is None:
            self.facts[value] = fact._replace(shape=None)
            if not value.is_graph_output() and not value.is_graph_input():
                value.shape = None
            return
        if declared is not None:
            fact = self._hinted(value, fact, declared)
        self.facts[value] = fact
        dims = None if fact.shape is None else [self.spelled(size) for size in fact.shape]
        self.show(value, dims if declared is None else self._beside(declared, value, dims))

    def _hinted(self, value: ir.Value, fact: Fact, declared: tuple[Dim, ...]) -> Fact:
        hints = self._trust.hints
        # Nothing can check a shape inside a subgraph, and nothing follows from an unread one.
        if hints == "none" or (
            hints != "sizes" and (value.graph is not self._main or not value.uses())
        ):
            return fact
        if fact.shape is None:
            self.hinted[value] = declared
            dims = [None] * len(declared) if hints == "ranks" else declared
            return fact._replace(shape=tuple(self._size(dim, True) for dim in dims))
        if hints != "sizes" or len(declared) != len(fact.shape):
            return fact
        sizes = (
            self._size(dim, True) if dim is not None and self.symbols.is_lost(size) else size
            for size, dim in zip(fact.shape, declared, strict=True)
        )
        return fact._replace(shape=tuple(sizes))

    def _beside(
        self, declared: tuple[Dim, ...], value: ir.Value, dims: list[Dim] | None
    ) -> Sequence[Dim] | None:
        """The dimensions to show: the model's own names stay where there is no better."""
        unread_output = value.is_graph_output() and value.graph is self._main and not value.uses()
        # ONNX Runtime sizes a Scan's and an empty Loop's outputs by what the body declares.
        at_edge = value.graph is not self._main and (
            value.is_graph_input() or value.is_graph_output()
        )
        as_declared = unread_output and self._trust.outputs
        if dims is None:
            self.doubts_declarations |= not unread_output
            return declared if at_edge or as_declared else None
        if contradict(dims, declared):
            if self.strict and as_declared:
                self._refuse(value, ValueError, _text(declared), _text(dims))
            self.doubts_declarations = True
            return dims
        shown = []
        for dim, own in zip(dims, declared, strict=True):
            self.doubts_declarations |= isinstance(own, int) and own != dim
            unspelled = (as_shown(dim) if at_edge else dim) is None
            keeps_name = unspelled or (as_declared and not isinstance(dim, int))
            named = keeps_name and isinstance(own, str) and self._trust.hints != "ranks"
            shown.append(own if named else dim)
        return shown

    @staticmethod
    def _refuse(value: ir.Value, kind: type[Exception], declared: object, found: object) -> None:
        error = kind(f"{value.name!r} is declared {declared}, but is {found}")
        if (node := value.producer()) is None:
            raise error
        with naming(node):
            raise error


def _text(dims: Sequence[Dim]) -> str:
    return f"[{', '.join('?' if dim is None else str(dim) for dim in dims)}]"


def _typed(value: ir.Value) -> Fact:
    if value.type is None or isinstance(value.type, ir.TensorType):
        return Fact(value.dtype or None)
    proto = onnx.TypeProto()
    ir.serde.serialize_type_into(proto, value.type)
    return Fact(other_type=proto)


def _set_declarations_aside(model: ir.Model) -> None:
    for graph in all_graphs(model.graph):
        inputs = () if graph is model.graph else graph.inputs
        for value in (*inputs, *(output for node in graph for output in node.outputs)):
            if value.shape is not None:
                value.meta[DECLARED] = shape_of(value)
