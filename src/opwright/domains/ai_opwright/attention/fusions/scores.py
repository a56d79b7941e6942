"""What a graph does to attention's scores and weights, in the terms of our node."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.attention.adapting import are_equal, dim_of
from opwright.domains.ai_opwright.attention.fusions.common import scaling
from opwright.registry.shape_rule import Dim
from opwright.registry.values import dtype_name, made_by, operand, rank_of, shape_of, shape_text
from opwright.rewrite.constants import scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Refusal

# Adding a score to so low a number changes nothing, and beside any score it weighs nothing.
_LOWEST = -1e38
# Keras hides a key with this, and then zeroes its weight. Scores are taken to lie far above it.
_FAR_BELOW = -1e9


@dataclass
class Scores:
    """What has happened to them so far."""

    q: ir.Value
    scale: float = 1.0
    softcap: float = 0.0
    biases: list[ir.Value] = field(default_factory=list)
    keep: ir.Value | None = None
    filling: dict[str, Any] = field(default_factory=dict)
    masks: list[ir.Value] = field(default_factory=list)
    mends: str = ""

    def scale_by(self, g: Emitter, node: ir.Node, factor: ir.Value) -> None:
        shape, found = shape_of(factor), scaling(node)
        if (self.masks or self.keep) and not found:
            raise Refusal("the scores are scaled after they are masked, by no one fixed number")
        if found:
            for addends in filter(None, (self.biases, self.masks)):
                addends[:] = g.node(node.op_type, reduce(g.Add, addends), factor)
            self.scale *= found[1]
            self.softcap *= abs(found[1])  # c·tanh(s) is |c|·tanh(c·s / |c|)
            if self.keep:
                with np.errstate(over="ignore"):
                    self.filling["fill"] = float(np.float32(self.filling["fill"] * found[1]))
            return
        if self.softcap:
            raise Refusal(f"the capped scores' factor {factor.name!r} is not one fixed number")
        if (
            shape is None
            or shape[-1:] not in ((), (1,))
            or rank_of(node.outputs[0]) != rank_of(self.q)
        ):
            raise Refusal(f"the scores' factor {factor.name!r} may differ from key to key")
        if may_widen([factor], shape_of(self.q) or ()):
            raise Refusal(f"the factor {factor.name!r} may widen the scores")
        [scaled] = g.node(node.op_type, self.q, factor)
        scaled.shape, self.q = self.q.shape, scaled

    def cap(self) -> None:
        if self.masks or self.keep or self.softcap:
            raise Refusal("the scores pass through a Tanh after a mask, or after another")
        self.softcap = 1.0

    def fill_where(self, keep: ir.Value, fill: float, inverted: bool) -> None:
        if self.keep:
            raise Refusal("the scores pass through more than one Where")
        self.keep, self.biases, self.masks = keep, self.masks, []
        self.filling = {"fill": fill, "inverted": int(inverted)}

    def raise_to(self, g: Emitter, floors: Sequence[ir.Value | None]) -> None:
        """Only masks reach the lowest floats, so a Max that keeps them finite moves onto them."""
        lowest = all(rank_of(floor) == 0 and (scalar(floor) or 0) <= _LOWEST for floor in floors)
        if self.keep or not self.masks or not lowest:
            raise Refusal("the scores pass through a Max that does more than keep a mask finite")
        self.masks = [g.Max(reduce(g.Add, self.masks), *floors)]

    def zero_weights_where(self, keep: ir.Value, inverted: bool) -> None:
        """For hidden keys, that changes only a row in which all are hidden."""
        same = keep is self.keep and inverted == self.filling["inverted"]
        if not same or self.masks or not self.filling["fill"] <= _FAR_BELOW:
            raise Refusal("a Where zeroes weights that the scores' own mask may not hide")
        self.filling["fill"], self.mends = -np.inf, self.mends or "empty"

    def planes(self, g: Emitter) -> list[ir.Value | None]:
        """The bias, the keep and the mask."""
        split = (self.biases, self.masks) if self.keep else (self.masks[:-1], self.masks[-1:])
        bias, mask = (reduce(g.Add, addends) if addends else None for addends in split)
        return [bias, self.keep, mask]


def flags_of(g: Emitter, factor: ir.Value) -> ir.Value | None:
    """For a factor of 0 or 1 for each key, by which older GPT models do a Where's work."""
    source = factor
    while view := made_by(source, "Reshape", "Slice", "Transpose", "Unsqueeze"):
        source = operand(view)
    cast = made_by(source, "Cast")
    if not cast or dtype_name(operand(cast)) != "bool" or dim_of(factor, -1) == 1:
        return None
    if source is factor:
        return operand(cast)
    flags = g.cast(factor, "bool")
    flags.shape = factor.shape
    return flags


def adds_nothing(node: ir.Node, index: int) -> bool:
    """To the scores, which are that input. `baddbmm` is exported with such zeros."""
    scores, addend = operand(node, index), operand(node, 1 - index)
    filler, own, fitted = made_by(addend, "ConstantOfShape"), shape_of(addend), shape_of(scores)
    if not filler or not own or not fitted or len(own) != len(fitted):
        return False
    value = filler.attributes.get_tensor("value")
    return all(map(are_equal, own, fitted)) and (value is None or not value.numpy().any())


def may_widen(planes: Sequence[ir.Value], scores: Sequence[Dim]) -> bool:
    unsure = False
    for plane in planes:
        if (shape := shape_of(plane)) is None:
            raise Refusal(f"the rank of {plane.name!r} is not known at load")
        sizes = [pair for pair in zip(shape[::-1], scores[::-1], strict=False) if pair[0] != 1]
        if len(shape) > len(scores) or any(fitted == 1 for _, fitted in sizes):
            raise Refusal(
                f"the mask {plane.name!r}, of shape {shape_text(plane)}, widens the scores"
            )
        unsure |= not all(isinstance(own, int) or are_equal(own, size) for size, own in sizes)
    return unsure
