"""Lays attention's scores out as [batch, heads, queries, keys], which is how fusions know them.

tf2onnx turns each Einsum into a MatMul between Reshapes and Transposes of its own choosing, and
may leave the Softmax over any axis.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.normalise.views import VIEWS, source_axes
from opwright.graph.shapes import Inference
from opwright.graph.shapes.sizes import Size, Sizes, product
from opwright.registry.values import attribute_values, is_private, made_by, only_reader, operand
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.patterns import MATMULS

_ON_SCORES = ("Add", "Cast", "Div", "Mul", "Sub", "Where")
_MOST_STEPS = 6
_USUAL = (0, 1, 2, 3)
_SWAPPED = [0, 1, 3, 2]

_Masks: TypeAlias = dict[tuple[ir.Value, tuple[int, ...]], ir.Value]
"""Those that have been put in an order, for the layers that share them."""


class _Core(NamedTuple):
    first: ir.Node
    before: list[ir.Node]
    """The views of the first product."""
    steps: list[tuple[ir.Node, int]]
    """The Softmax and the arithmetic around it, each with the input by which the scores enter."""
    after: list[ir.Node]
    """The views of the weights."""
    second: ir.Node

    @property
    def nodes(self) -> list[ir.Node]:
        steps = (node for node, _ in self.steps)
        return [self.first, *self.before, *steps, *self.after, self.second]

    @property
    def side(self) -> int:
        """The input of the second product that the weights are."""
        return self.second.inputs.index(self.nodes[-2].outputs[0])

    @property
    def scores(self) -> ir.Value:
        return self.first.outputs[0]

    @property
    def weights(self) -> ir.Value:
        return self.steps[-1][0].outputs[0]

    @property
    def values(self) -> ir.Value:
        return operand(self.second, 1 - self.side)


class _Axes(NamedTuple):
    order: tuple[int, ...]
    """Which of the Softmax's axes are the batch, the heads, the queries and the keys."""
    keys_first: bool
    """In the first product."""
    heads: int


def order_attention_axes(
    model: ir.Model, inference: Inference, may_change: Callable[[ir.Node], bool]
) -> bool:
    """Returns whether the model has changed, and so needs a new inference."""
    masks: _Masks = {}
    opset, changed = edit.new_emitter(model).opset, False
    for softmax in [node for node in model.graph if node.op_identifier() == ("", "Softmax", "")]:
        core = _trace(softmax)
        axis = softmax.attributes.get_int("axis", -1 if opset >= 13 else 1) % len(_USUAL)
        if not core or not all(
            n.graph is model.graph and (n.domain or may_change(n)) for n in core.nodes
        ):
            continue
        is_usual = axis == 3 and all(v.op_type == "Reshape" for v in (*core.before, *core.after))
        if is_usual or (axis != 3 and opset < 13):  # an older Softmax takes the later axes too
            continue
        if (axes := _axes_of(core, axis, inference)) and _sums_over_keys(core, axes, inference):
            g = edit.new_emitter(model)
            result = _Writer(g, axes, inference, masks).write(core)
            edit.rewrite_as(core.second, g, [result], same_layout=True)
            changed = True
    return changed


def _is_product(node: ir.Node) -> bool:
    by_batch = any(map(node.attributes.get_int, ("transBatchA", "transBatchB")))
    return node.op_identifier() in MATMULS and not by_batch


def _turns(node: ir.Node, index: int) -> bool:
    """Does the product take that input transposed?"""
    return bool(node.attributes.get_int(f"trans{'AB'[index]}"))


def _trace(softmax: ir.Node) -> _Core | None:
    later, after, weights = [], [], softmax.outputs[0]
    while step := only_reader(weights, "Cast", "Where"):
        later.append((step, step.inputs.index(weights)))
        weights = step.outputs[0]
    while view := only_reader(weights, *VIEWS):
        after.append(view)
        weights = view.outputs[0]
    second = next(filter(_is_product, weights.consumers()), None) if is_private(weights) else None
    found = _up_to(softmax, _MOST_STEPS) if second else None
    return _Core(*found[:2], found[2] + later, after, second) if found and second else None


def _up_to(
    node: ir.Node, depth: int
) -> tuple[ir.Node, list[ir.Node], list[tuple[ir.Node, int]]] | None:
    """The product, its views, and the steps from those to this node."""
    for index, value in enumerate(node.inputs):
        views: list[ir.Node] = []
        while value and is_private(value) and (view := made_by(value, *VIEWS)):
            views.insert(0, view)
            value = view.inputs[0]
        if not value or not is_private(value):
            continue
        if (first := value.producer()) and _is_product(first):
            return first, views, [(node, index)]
        step = made_by(value, *_ON_SCORES) if depth and not views else None
        if step and (found := _up_to(step, depth - 1)):
            return *found[:2], [*found[2], (node, index)]
    return None


def _shape(value: ir.Value | None, inference: Inference) -> Sizes:
    return inference.fact(value).shape or ()


def _axes_of(core: _Core, keys: int, inference: Inference) -> _Axes | None:
    """``keys`` is the Softmax's axis."""
    frame, rank = _shape(operand(*core.steps[0]), inference), len(_shape(core.scores, inference))
    ranks = {len(_shape(node.outputs[0], inference)) for node, _ in core.steps}
    made_of = source_axes(core.scores, core.before, inference)
    if {len(frame), *ranks} != {len(_USUAL)} or made_of is None:
        return None
    rows, columns = ((rank - 2,),), ((rank - 1,),)
    if made_of[keys] not in (rows, columns) or rows not in made_of or columns not in made_of:
        return None
    keys_first = made_of[keys] == rows
    queries = made_of.index(columns if keys_first else rows)
    outer = [axis for axis in _USUAL if axis not in (keys, queries)]
    batch, heads = sorted(outer, key=made_of.__getitem__) if all(made_of) else outer
    merged, count = [*made_of[batch], *made_of[heads]], frame[heads]
    if merged != sorted(merged) or not isinstance(count, int):
        return None
    # No operand may count on being broadcast.
    leading = {_shape(value, inference)[:-2] for value in (*core.first.inputs, core.values)}
    fits = leading <= {(frame[batch] * count,), (frame[batch], count)}
    return _Axes((batch, heads, queries, keys), keys_first, count) if fits else None


def _sums_over_keys(core: _Core, axes: _Axes, inference: Inference) -> bool:
    """Does the second product, with the weights of each head meeting that head's values?"""
    sizes = _shape(core.weights, inference)
    batch, heads, queries, keys = (((axis,),) * (sizes[axis] != 1) for axis in axes.order)
    leading = [batch + heads] if len(_shape(core.values, inference)) == 3 else [batch, heads]
    matrix = [keys, queries] if core.side != _turns(core.second, core.side) else [queries, keys]
    return source_axes(core.weights, core.after, inference) == leading + matrix


class _Writer:
    """Normalising then merges its views with those around them."""

    def __init__(self, g: Emitter, axes: _Axes, inference: Inference, masks: _Masks) -> None:
        self._g, self._axes, self._inference, self._masks = g, axes, inference, masks

    def write(self, core: _Core) -> ir.Value:
        g, swapped = self._g, self._axes.keys_first
        sides = (1, 0) if swapped else (0, 1)
        scores = self._product(core.first, *(self._operand(core.first, i, swapped) for i in sides))
        for node, carrier in core.steps:
            given = enumerate(filter(None, node.inputs))
            inputs = [scores if i == carrier else self._like_scores(value) for i, value in given]
            settings = {"axis": 3} if node.op_type == "Softmax" else attribute_values(node)
            [scores] = g.node(node.op_type, *inputs, **settings)
            g.successors[g.nodes[-1]] = node
        values = self._operand(core.second, 1 - core.side, bool(core.side))
        result = self._product(core.second, scores, values)
        result = g.Transpose(result, perm=_SWAPPED) if core.side else result
        shape = _shape(core.second.outputs[0], self._inference)
        if len(shape) == len(_USUAL):
            return result
        earlier = [operand(core.first, sides[0]), core.values]
        sizes = [self._size(size, earlier, result, 2 + i) for i, size in enumerate(shape[1:])]
        return g.Reshape(result, g.Concat(g.constant([-1], "int64"), *sizes, axis=0))

    def _size(self, size: Size, earlier: list[ir.Value], holder: ir.Value, axis: int) -> ir.Value:
        """From an earlier tensor if it can: one whose shape is read cannot be fused away."""
        if isinstance(size, int):
            return self._g.constant([size], "int64")
        for value in earlier:
            if size in (shape := _shape(value, self._inference)):
                return self._g.dim(value, shape.index(size))
        return self._g.dim(holder, axis)

    def _product(self, old: ir.Node, a: ir.Value, b: ir.Value) -> ir.Value:
        g, factor = self._g, old.attributes.get_float("alpha", 1.0)
        result = g.MatMul(a, b)
        g.successors[g.nodes[-1]] = old
        return result if factor == 1 else g.Mul(result, g.constant_like(factor, operand(old)))

    def _operand(self, node: ir.Node, index: int, swapped: bool) -> ir.Value:
        value = operand(node, index)
        g, shape = self._g, _shape(value, self._inference)
        if len(shape) == 3:
            sizes = [self._size(shape[axis], [], value, axis) for axis in (1, 2)]
            leading = g.constant([-1, self._axes.heads], "int64")
            value = g.Reshape(value, g.Concat(leading, *sizes, axis=0))
        return g.Transpose(value, perm=_SWAPPED) if swapped != _turns(node, index) else value

    def _like_scores(self, value: ir.Value) -> ir.Value:
        g, order, shape = self._g, self._axes.order, _shape(value, self._inference)
        if order == _USUAL or product(shape) == 1:
            return value
        if (value, order) not in self._masks:
            missing = range(len(_USUAL) - len(shape))
            whole = g.with_axes("Unsqueeze", value, missing) if missing else value
            self._masks[value, order] = g.Transpose(whole, perm=list(order))
        return self._masks[value, order]
