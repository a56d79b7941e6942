"""Rewrites a region to run on the live tokens alone, laid end to end as a batch of one."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.padding.locality import RELATIVE
from opwright.graph.padding.pooling import Pooling
from opwright.graph.padding.region import (
    LIVE_INPUT,
    MASK_ATTRIBUTES,
    Region,
    fed_inputs,
    masks_of,
)
from opwright.graph.shapes import annotating
from opwright.graph.shapes.contents import RESHAPING
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, operand, rank_of
from opwright.rewrite.broadcasts import unexpanded
from opwright.rewrite.emitter import Emitter

_LARGEST_FLAG = 100  # beyond it, a mask input holds what is added to the scores


def pack_region(
    model: ir.Model, region: Region, pooled: Mapping[tuple[ir.Node, int], Pooling], reach: float
) -> None:
    """A key is hidden where the masks lower it by more than ``reach``."""
    opset = edit.new_emitter(model).opset
    g = Emitter(opset, annotating(opset))
    exits, outputs = region.exits, region.outputs
    finder = _Finder(g, region, reach)
    shown = finder.unmasked() if outputs or len(pooled) < len(exits) else None
    needed = [*map(finder.read_by, dict.fromkeys(pooled.values())), *filter(None, [shown])]
    live = finder.attended(needed)

    unpacked: dict[tuple[ir.Value, bool], ir.Value] = {}

    def unpack(value: ir.Value, as_computed: bool) -> ir.Value:
        if (value, as_computed) not in unpacked:
            only = None if as_computed else shown
            result = g.UnpackTokens(value, live, only, domain=DOMAIN, axis=region.axes[value])
            result.name, result.shape = f"{value.name}/unpacked", value.shape
            unpacked[value, as_computed] = result
        return unpacked[value, as_computed]

    for reader, index in exits:
        reader.replace_input_with(index, unpack(operand(reader, index), (reader, index) in pooled))
    for value in outputs:
        edit.replace_output(value, unpack(value, False))
    _pack_inputs(g, region, live)
    edit.add_glue(model, g, "padding")


def _pack_inputs(g: Emitter, region: Region, live: ir.Value) -> None:
    packed: dict[tuple[ir.Value, int, int], ir.Value] = {}
    for node, local in region.nodes.items():
        result = region.locality.shape(node.outputs[0]) or ()
        for index in local.packed:
            key = operand(node, index), local.axis, len(result)
            if key not in packed:
                whole = with_rank(g, key[0], len(result))
                packed[key] = g.PackTokens(whole, live, domain=DOMAIN, axis=local.axis)
            node.replace_input_with(index, packed[key])
        if node in region.attentions or node.op_type == RELATIVE:
            node.resize_inputs(LIVE_INPUT + 1)
            node.replace_input_with(LIVE_INPUT, live)
        elif node.op_type in RESHAPING:
            target: list[Any] = [1, *result[1:]]
            target[local.axis] = -1
            retarget(node, g.constant(target, "int64"))
    for value, axis in region.axes.items():
        if value.shape is not None:
            dims: list[Any] = [1, *value.shape[1:]]
            dims[axis] = None
            value.shape = ir.Shape(dims)


def retarget(node: ir.Node, target: ir.Value) -> None:
    old = input_of(node, 1)
    node.op_type = "Reshape"
    node.attributes.clear()
    node.resize_inputs(2)
    node.replace_input_with(1, target)
    edit.prune(edit.release(old) if old else ())


def with_rank(g: Emitter, value: ir.Value, rank: int) -> ir.Value:
    missing = rank - (rank_of(value) or 0)
    return g.with_axes("Unsqueeze", value, range(missing)) if missing else value


class _Finder:
    """Writes the nodes that say which tokens count, each as [batch, length] flags."""

    def __init__(self, g: Emitter, region: Region, reach: float) -> None:
        self._g, self._maskings, self._reach = g, region.maskings, reach
        start = operand(next(iter(region.nodes)))
        self._length = g.dim(start, 1)
        self._dims = g.Concat(g.dim(start, 0), self._length, axis=0)
        self._locality = region.locality

    def _on_masks(self, op_type: str, attention: ir.Node, flags: Iterable[ir.Value]) -> ir.Value:
        g, given = self._g, attribute_values(attention)
        tokens = g.Expand(reduce(g.Or, list(flags) or [g.constant(False)]), self._dims)
        attributes = {name: given[name] for name in MASK_ATTRIBUTES if name in given}
        masks = masks_of(attention)
        return g.node(op_type, tokens, *masks, domain=DOMAIN, reach=self._reach, **attributes)[0]

    def attended(self, needed: Sequence[ir.Value]) -> ir.Value:
        """All that are needed, and all that one of them attends to under any of the masks."""
        g, live = self._g, self._under_each_mask(needed)
        if len(self._maskings) == 1:
            return live
        # One mask may lead to tokens for which another needs more. Then the whole sequence counts.
        further = g.cast(g.Xor(self._under_each_mask([live]), live), "float32")
        return g.Or(live, g.cast(g.with_axes("ReduceSum", further, [1], keepdims=1), "bool"))

    def _under_each_mask(self, needed: Sequence[ir.Value]) -> ir.Value:
        for attention in reversed(self._maskings):
            needed = [self._on_masks("AttendedTokens", attention, needed)]
        return needed[0]

    def unmasked(self) -> ir.Value:
        """A mask value such as 2 or 0.5 may hide a token from attention, but it is no padding."""
        g, odd = self._g, []
        for mask in fed_inputs(masks_of(self._maskings[0])):
            is_per_token = rank_of(mask) == 2 and self._locality.holds_tokens(mask, 1)
            if is_per_token and "mask" in (mask.name or "").lower():
                flag = g.cast(mask, "float32")
                neither = g.cast(g.Mul(flag, g.Sub(flag, 1)), "bool")
                odd.append(g.And(neither, g.Less(g.Abs(flag), _LARGEST_FLAG)))
        return self._on_masks("UnmaskedTokens", self._maskings[0], odd)

    def read_by(self, pooling: Pooling) -> ir.Value:
        g = self._g
        if pooling.gather is not None:
            return g.cast(self._gathered(pooling.gather), "bool")
        if pooling.weights is None:
            ones = g.Expand(np.ones(1, "int64"), self._length)
            return g.Equal(g.CumSum(ones, g.constant(0, "int64"), reverse=int(pooling.last)), 1)
        flags = g.cast(with_rank(g, unexpanded(g, pooling.weights), pooling.rank), "bool")
        flags = g.cast(g.Not(flags) if pooling.inverted else flags, "float32")
        others = [axis for axis in range(1, pooling.rank) if axis != pooling.axis]
        return g.cast(
            g.with_axes("ReduceSum", flags, others, keepdims=0) if others else flags, "bool"
        )

    def _gathered(self, gather: ir.Node) -> ir.Value:
        """Ones at the tokens that it reads, from the scatter that undoes it."""
        g, indices = self._g, self._g.cast(operand(gather, 1), "int64")
        zeros, one = g.Expand(np.zeros(1, "float32"), self._dims), np.ones(1, "float32")
        if gather.op_type == "GatherND":
            pairs = g.Reshape(indices, [-1, 2])
            return g.ScatterND(zeros, pairs, g.Expand(one, g.dim(pairs, 0)))
        kept_axes = int(gather.op_type == "GatherElements")
        zeros, places = (g.Flatten(value, axis=kept_axes) for value in (zeros, indices))
        marked = g.ScatterElements(zeros, places, g.Expand(one, g.Shape(places)), axis=1)
        if kept_axes:
            return marked
        # A Reshape would misread a size of 0.
        starts = g.Mul(g.count_to(g.slice(self._dims, 0, 1)), self._length)
        order = g.Add(g.with_axes("Unsqueeze", starts, [1]), g.count_to(self._length))
        return g.Gather(g.with_axes("Squeeze", marked, [0]), order)
