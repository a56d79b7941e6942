"""Reduces a chain of Reshapes and Transposes to the fewest nodes, with constant targets."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.shapes import Inference
from opwright.graph.shapes.contents import RESHAPING
from opwright.graph.shapes.facts import Fact
from opwright.graph.shapes.sizes import Size, Sizes, exact_quotient, product
from opwright.rewrite.private import readers

VIEWS = (*RESHAPING, "Transpose")
_LONGEST_CHAIN = 8

_Factor: TypeAlias = tuple[int, ...]
"""An axis of the chain's source, and then which part of it. Factors sort in the source's order."""
_Axis: TypeAlias = tuple[_Factor, ...]


class _View(NamedTuple):
    order: tuple[int, ...] | None
    """Of a Transpose."""
    shape: Sizes


class _Step(NamedTuple):
    op_type: str
    argument: list[int]
    """The target or the permutation."""
    shape: Sizes


def simplify_view(last: ir.Node, inference: Inference) -> None:
    nodes = _chain(last, inference)
    for start in range(len(nodes)):
        steps = _shortest(nodes[start:], inference)
        if steps is not None and len(steps) < len(nodes) - start:
            _rewrite(nodes[start:], steps, inference)
            return
    if nodes and last.op_type == "Reshape" and inference.fact(last.inputs[-1]).fixed is None:
        for step in _shortest([last], inference) or ():
            target = last.inputs[1]
            last.replace_input_with(1, _target_constant(last, step, inference))
            last.attributes.pop("allowzero", None)
            edit.prune(edit.release(target) if target else ())


def _chain(last: ir.Node, inference: Inference) -> list[ir.Node]:
    """The views that end in this one, first to last. Only it is read from outside."""
    nodes: list[ir.Node] = []
    node: ir.Node | None = last
    while node and node.op_type in VIEWS and not node.domain and len(nodes) < _LONGEST_CHAIN:
        source = node.inputs[0]
        shapes = [inference.fact(value).shape for value in (source, node.outputs[0])]
        if source is None or any(shape is None or 0 in shape for shape in shapes):
            break
        nodes.insert(0, node)
        private = len(readers(source)) == 1 and not source.is_graph_output()
        node = source.producer() if private and source.graph is last.graph else None
    return nodes


def _views(nodes: Sequence[ir.Node], inference: Inference) -> tuple[_View, ...]:
    views = []
    for node in nodes:
        shape = inference.fact(node.outputs[0]).shape or ()
        order = node.attributes.get_ints("perm", range(len(shape))[::-1])
        views.append(_View(tuple(order) if node.op_type == "Transpose" else None, shape))
    return tuple(views)


def source_axes(
    source: ir.Value, nodes: Sequence[ir.Node], inference: Inference
) -> list[_Axis] | None:
    """The parts of the source's axes that make up each axis of the last view, if that is known."""
    shapes = [inference.fact(value).shape for value in (source, *(n.outputs[0] for n in nodes))]
    if any(shape is None or 0 in shape for shape in shapes):
        return None
    return _follow(_views(nodes, inference), len(shapes[0] or ()), _factors(shapes[0] or ()))


def constant_target(before: Sizes, after: Sizes, may_leave_open: bool = False) -> list[int] | None:
    """Of a Reshape between those shapes, if numbers alone can say it."""
    target = [
        size if isinstance(size, int) else 0 if before[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(after)
    ]
    if 0 in after or target.count(-1) > 1 or (-1 in target and 0 in target and not may_leave_open):
        return None
    return target


def _factors(source: Sizes) -> dict[_Factor, Size]:
    return {(axis,): size for axis, size in enumerate(source) if size != 1}


def _shortest(nodes: Sequence[ir.Node], inference: Inference) -> Sequence[_Step] | None:
    source = inference.fact(nodes[0].inputs[0]).shape or ()
    # Beside a size that turns out 0, a -1 is an error, so we add none that the model did not have.
    targets = (inference.fact(n.inputs[-1]).contents for n in nodes if n.op_type == "Reshape")
    may_leave_open = any(target is not None and -1 in target.tolist() for target in targets)
    return _respelled(source, _views(nodes, inference), may_leave_open)


@lru_cache(maxsize=64)  # each layer has the same chains
def _respelled(
    source: Sizes, views: tuple[_View, ...], may_leave_open: bool
) -> Sequence[_Step] | None:
    result = views[-1].shape

    def reshape(before: Sizes, after: Sizes) -> list[_Step] | None:
        if before == after:
            return []
        target = constant_target(before, after, may_leave_open)
        return None if target is None else [_Step("Reshape", target, after)]

    if all(view.order is None for view in views):
        return reshape(source, result)
    sizes = _factors(source)
    axes = _follow(views, len(source), sizes)
    if axes is None:
        return None
    order = list(chain(*axes))
    if order == sorted(order):
        return reshape(source, result)
    spellings = []
    for before, after in _partitions(axes, len(source)):
        wide, turned = (
            tuple(product(map(sizes.__getitem__, a)) for a in s) for s in (before, after)
        )
        first, last = reshape(source, wide), reshape(turned, result)
        if first is not None and last is not None:
            spellings.append(
                [*first, _Step("Transpose", _permutation(before, after), turned), *last]
            )
    return min(spellings, key=len, default=None)


def _follow(views: Sequence[_View], rank: int, sizes: dict[_Factor, Size]) -> list[_Axis] | None:
    """The factors that make up each axis of the result. None if a Reshape cuts across them."""
    axes: list[_Axis] = [((axis,),) if (axis,) in sizes else () for axis in range(rank)]
    for view in views:
        if view.order is not None:
            axes = [axes[axis] for axis in view.order]
            continue
        waiting, axes = list(chain(*axes)), []
        for wanted in view.shape:
            taken = []
            while wanted != 1:
                if not waiting:
                    return None
                factor = waiting.pop(0)
                if (rest := exact_quotient(wanted, sizes[factor])) is None:
                    if (inner := exact_quotient(sizes[factor], wanted)) is None:
                        return None
                    sizes[*factor, 0], sizes[*factor, 1] = wanted, inner
                    waiting.insert(0, (*factor, 1))
                    factor, rest = (*factor, 0), 1
                taken.append(factor)
                wanted = rest
            axes.append(tuple(taken))
        if waiting:
            return None
    return axes


def _partitions(axes: list[_Axis], rank: int) -> Iterator[tuple[list[_Axis], list[_Axis]]]:
    """Ways to group the factors into the axes before and after one Transpose."""
    order = list(chain(*axes))
    source_order = sorted(order)
    source = [tuple(f for f in source_order if f[0] == axis) for axis in range(rank)]
    runs: list[_Axis] = []
    for factor in order:
        if runs and source_order.index(factor) == source_order.index(runs[-1][-1]) + 1:
            runs[-1] += (factor,)
        else:
            runs.append((factor,))
    moved = sorted(source, key=lambda axis: order.index(axis[0]) if axis else -1)
    for before, after in (
        (source, axes),
        (sorted(axes), axes),
        (source, moved),
        (sorted(runs), runs),
    ):
        in_order = list(chain(*before)) == source_order and list(chain(*after)) == order
        if in_order and sorted(before) == sorted(after):
            yield before, after


def _permutation(before: list[_Axis], after: list[_Axis]) -> list[int]:
    order: list[int] = []
    for axis in after:  # axes of size 1 are all alike
        order.append(next(i for i, a in enumerate(before) if a == axis and i not in order))
    return order


def _target_constant(node: ir.Node, step: _Step, inference: Inference) -> ir.Value:
    assert node.graph is not None
    array = np.array(step.argument, "int64")
    value = edit.new_constant(node.graph, ir.Tensor(array), f"{node.outputs[0].name}/target")
    inference.facts[value] = Fact(ir.DataType.INT64, array.shape, array)
    return value


def _rewrite(nodes: Sequence[ir.Node], steps: Sequence[_Step], inference: Inference) -> None:
    last, value = nodes[-1], nodes[0].inputs[0]
    assert value is not None and last.graph is not None
    if not steps:
        edit.bypass(last, value)
        return
    unused, old = list(nodes), last.outputs[0]
    made: list[ir.Node] = []
    for step in steps:
        if step.op_type == "Reshape":
            node = ir.node("Reshape", [value, _target_constant(last, step, inference)])
        else:
            node = ir.node("Transpose", [value], {"perm": step.argument})
        namesake = next((n for n in unused if n.op_type == step.op_type), unused[-1])
        unused.remove(namesake)
        node.name, value = namesake.name, node.outputs[0]
        value.name, value.type = f"{old.name}/{len(made)}", old.type
        inference.facts[value] = inference.fact(old)._replace(shape=step.shape, contents=None)
        inference.show(value, list(map(inference.spelled, step.shape)))
        made.append(node)
    value.name = old.name
    edit.redirect(old, value)
    last.graph.insert_after(last, made)
    edit.prune([last])
