"""Finds onnxscript patterns in a graph, with operands in either order."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import onnx_ir as ir
from onnxscript.rewriter.pattern import Pattern

from opwright.registry.values import made_by, operand, rank_of
from opwright.rewrite.private import graph_pattern

PatternFunction: TypeAlias = Callable[..., Any]
BY_PATCH = [0, 2, 4, 1, 3, 5]
"""Turns an image whose height and width are each cut in two axes into its patches."""
MATMULS = (("", "MatMul", ""), ("com.microsoft", "FusedMatMul", ""))
"""As identifiers. ONNX Runtime's optimiser puts a scale and Transposes into the second."""


@dataclass(frozen=True)
class Match:
    bindings: Mapping[str, Any]
    nodes: Sequence[ir.Node]
    """The last node comes first."""
    outputs: Sequence[ir.Value]
    named_attributes: Mapping[ir.Node, Mapping[str, Any]] = field(default_factory=dict)
    """Those that the pattern says something about, with what it says."""

    def __getitem__(self, name: str) -> ir.Value:
        value: ir.Value = self.bindings[name]
        return value

    def get(self, name: str) -> ir.Value | None:
        return self.bindings.get(name)

    def node(self, *op_types: str) -> ir.Node:
        return next(node for node in self.nodes if node.op_type in op_types)

    def has(self, op_type: str) -> bool:
        return any(node.op_type == op_type for node in self.nodes)

    def producer(self, name: str) -> ir.Node:
        """The node whose output the pattern names with ``_outputs=[name]``."""
        node = self[name].producer()
        assert node is not None
        return node


@dataclass
class _Sieve:
    """A tree of questions on which operator feeds which, that spares the matcher hopeless tries."""

    variants: list[tuple[int, Any]] = field(default_factory=list)
    """Those whose every operator is in place by now, each with its priority."""
    branches: dict[tuple[int, int], dict[str, "_Sieve"]] = field(default_factory=dict)
    """By a node found so far and one of its inputs, and then by the operator that makes that."""

    def add(self, priority: int, variant: Any) -> None:
        sieve, nodes = self, [variant.output_nodes[0]]
        for place, node in enumerate(nodes):  # grows as it goes
            for index, value in enumerate(node.inputs):
                producer = None if value is None else value.producer()
                if producer is not None and producer not in nodes:
                    nodes.append(producer)
                    by_operator = sieve.branches.setdefault((place, index), {})
                    sieve = by_operator.setdefault(producer.op_type, _Sieve())
        sieve.variants.append((priority, variant))

    def sift(self, nodes: tuple[ir.Node, ...]) -> list[tuple[int, Any]]:
        passed = list(self.variants)
        for (place, index), by_operator in self.branches.items():
            inputs = nodes[place].inputs
            value = inputs[index] if index < len(inputs) else None
            producer = None if value is None else value.producer()
            if producer is not None and producer.op_type in by_operator:
                passed += by_operator[producer.op_type].sift((*nodes, producer))
        return passed


def _certain_operators(values: Sequence[Any]) -> Iterator[str]:
    """Those that every match has: what lies behind an ``OrValue`` may be absent."""
    for value in values:
        if value is not None and (node := value.producer()) is not None:
            yield node.op_type
            yield from _certain_operators(node.inputs)


class Patterns:
    """Alternative spellings of one computation, earlier ones first."""

    def __init__(self, functions: Sequence[PatternFunction]) -> None:
        self._functions = functions
        self._sieves: dict[str, _Sieve] = {}

    @cached_property
    def by_last_operator(self) -> dict[str, list[Any]]:
        graphs: dict[str, list[Any]] = {}
        for function in self._functions:
            graph = graph_pattern(function)
            graphs.setdefault(graph.output_nodes[0].op_type, []).append(graph)
        return graphs

    @cached_property
    def _operator_sets(self) -> set[frozenset[str]]:
        graphs = (graph for graphs in self.by_last_operator.values() for graph in graphs)
        return {frozenset(_certain_operators(graph.outputs)) for graph in graphs}

    def could_match(self, op_types: set[str]) -> bool:
        """In a graph that has only these operators."""
        return any(needed <= op_types for needed in self._operator_sets)

    @cached_property
    def variants(self) -> list[Any]:
        """Every spelling, with its operands in every order."""
        return [v for graphs in self.by_last_operator.values() for g in graphs for v in g.commute()]

    def check(self) -> None:
        """Raise now whatever a broken pattern would raise in a later search."""
        for op_type in self.by_last_operator:
            self._sieve(op_type)

    def _sieve(self, op_type: str) -> _Sieve:
        if op_type not in self._sieves:
            sieve, graphs = _Sieve(), self.by_last_operator.get(op_type, ())
            for priority, variant in enumerate(v for graph in graphs for v in graph.commute()):
                sieve.add(priority, variant)
            self._sieves[op_type] = sieve
        return self._sieves[op_type]

    def ending_at(self, node: ir.Node) -> Iterator[Match]:
        """Where a pattern ends in several nodes, this is its first, and the rest lie anywhere."""
        for _, variant in sorted(self._sieve(node.op_type).sift((node,))):
            # A matcher keeps its last graph, so a shared one would pin weights and mix up threads.
            matcher: Any = Pattern(variant)
            if found := matcher.match(None, node.graph, node, check_nodes_are_removable=False):
                named = {own: part.attributes for part, own in found.node_bindings.items()}
                yield Match(found.bindings, list(dict.fromkeys(found.nodes)), found.outputs, named)


class Search:
    """A pattern with too many spellings to list, which a function traces from its last node."""

    def __init__(
        self,
        last_operators: Sequence[str],
        trace: Callable[[ir.Node], Match | None],
        needs: Sequence[str],
    ) -> None:
        """``needs`` are operators of which a model must have one, for there to be a match."""
        self.by_last_operator = last_operators
        self._trace, self._needs = trace, needs

    def could_match(self, op_types: set[str]) -> bool:
        return not op_types.isdisjoint(self._needs)

    def check(self) -> None:
        pass

    def ending_at(self, node: ir.Node) -> Iterator[Match]:
        if found := self._trace(node):
            yield found


def traced(nodes: Sequence[ir.Node], *more_outputs: ir.Value, **bindings: Any) -> Match:
    """A Search's match. The first of the nodes is the graph's last, and makes the result."""
    return Match(bindings, list(dict.fromkeys(nodes)), [nodes[0].outputs[0], *more_outputs])


def operand_pairs(node: ir.Node | None) -> list[tuple[ir.Value, ir.Value]]:
    """A standard binary node's inputs, in each order that means the same."""
    if node is None or node.domain:
        return []
    pair = operand(node), operand(node, 1)
    return [pair, (pair[1], pair[0])] if node.op_type in ("Add", "Mul") else [pair]


def permutation(transpose: ir.Node) -> list[int]:
    reversal = range(rank_of(operand(transpose)) or 0)[::-1]
    return list(transpose.attributes.get_ints("perm", reversal))


def holds_patches(value: ir.Value | None) -> bool:
    """Is it an image's own numbers, with a row for each patch?"""
    rows = made_by(value, "Reshape")
    turn = made_by(operand(rows), "Transpose") if rows else None
    return turn is not None and permutation(turn) == BY_PATCH


def swaps_last_two(transpose: ir.Node | None, *, rank: int | None = None) -> bool:
    """Of that many axes, or of any number."""
    order = permutation(transpose) if transpose and not transpose.domain else []
    last = (rank or len(order)) - 1
    return order == [*range(last - 1), last, last - 1]
