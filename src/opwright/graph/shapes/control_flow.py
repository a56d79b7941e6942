"""Shapes through If, Scan and Loop."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from opwright.graph.shapes.facts import NOTHING, Fact, Site, declared_shape
from opwright.graph.shapes.sizes import Size, Symbols
from opwright.registry.values import subgraphs

Visit: TypeAlias = Callable[[ir.Graph, Sequence[Fact]], list[Fact]]
"""Takes a subgraph and its inputs' facts, and returns its outputs'."""

# Finding what a Loop keeps fixed visits its body up to three times, which nesting multiplies.
_DEEPEST_SEARCH = 2


def through_subgraphs(site: Site, visit: Visit, depth: int) -> list[Fact]:
    node, graphs = site.node, list(subgraphs(site.node))
    given = [_without_contents(site.fact(index)) for index in range(len(site.facts))]
    kind = None if node.domain else (node.op_type, *(len(graph.inputs) for graph in graphs))
    if kind == ("If", 0, 0):
        return list(map(_either(site.symbols), *(visit(graph, []) for graph in graphs)))
    if kind == ("Loop", len(given)) and len(given) >= 2:
        return _loop(site, graphs[0], given[2:], visit, depth)
    if kind == ("Scan", len(given)) and site.opset >= 9:
        return _scan(site, graphs[0], given, visit)
    for graph in graphs:
        visit(graph, [])
        # Other operators, such as BeamSearch, set themselves up from these.
        for value in (*graph.inputs, *graph.outputs):
            if (declared := declared_shape(value)) is not None:
                value.shape = ir.Shape(declared)
    return []


def _without_contents(fact: Fact) -> Fact:
    return fact._replace(contents=None)


def _either(symbols: Symbols) -> Callable[[Fact, Fact], Fact]:
    def common(first: Fact, second: Fact) -> Fact:
        if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
            return Fact(first.dtype or second.dtype)
        pairs = zip(first.shape, second.shape, strict=True)
        return Fact(first.dtype, tuple(a if a == b else symbols.lost() for a, b in pairs))

    return common


def _loop(site: Site, body: ir.Graph, initial: list[Fact], visit: Visit, depth: int) -> list[Fact]:
    # ONNX Runtime makes the counter a scalar or a list of one, as the body declares it.
    declared = declared_shape(body.inputs[0])
    counter = Fact(ir.DataType.INT64, None if declared is None else (1,) * min(len(declared), 1))
    counters = [counter, Fact(ir.DataType.BOOL)]
    typed = [Fact(fact.dtype) for fact in initial]
    carried = [Fact(fact.dtype, fact.shape) for fact in initial]
    for attempt in range(3):
        if attempt == 2 or depth >= _DEEPEST_SEARCH:
            carried = typed
        results = visit(body, [*counters, *carried])[1:]
        after = list(map(_either(site.symbols), carried, results))
        if all(map(_holds, initial, carried, after)):
            break
        carried = after
    # A loop that never runs leaves its stacked outputs with whatever shape the body declares.
    return [*carried, *(Fact(fact.dtype) for fact in results[len(carried) :])]


def _holds(initial: Fact, assumed: Fact, found: Fact) -> bool:
    """Did the body keep every size that was taken to stay as it began?"""
    if assumed.shape is None:
        return True
    if found.shape is None or initial.shape is None:
        return False
    sizes = zip(initial.shape, assumed.shape, found.shape, strict=True)
    return all(before != first or after == first for first, before, after in sizes)


def _scan(site: Site, body: ir.Graph, given: list[Fact], visit: Visit) -> list[Fact]:
    states = given[: len(given) - site.attribute("num_scan_inputs", 0)]
    length: Size | None = None
    steps = []
    for index, fact in enumerate(given[len(states) :]):
        sizes, axis = list(fact.shape or ()), _axis(site, "scan_input_axes", index)
        if -len(sizes) <= axis < len(sizes):
            length = sizes.pop(axis)
            steps.append(Fact(fact.dtype, tuple(sizes)))
        else:
            steps.append(Fact(fact.dtype))
    stacked = []
    for index, fact in enumerate(visit(body, [*states, *steps])[len(states) :]):
        if fact.shape is None:
            stacked.append(Fact(fact.dtype) if fact.dtype else NOTHING)
            continue
        axis = _axis(site, "scan_output_axes", index) % (len(fact.shape) + 1)
        shape = (*fact.shape[:axis], site.or_lost(length), *fact.shape[axis:])
        stacked.append(Fact(fact.dtype, shape))
    return [*states, *stacked]


def _axis(site: Site, name: str, index: int) -> int:
    axes = site.attribute(name, ())
    return int(axes[index]) if index < len(axes) else 0
