"""A product with constant weights, as columns that can be joined to others' or cut apart."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.quantized.coverage import B_SCALE, B_ZERO, BIAS
from opwright.dtypes import Array
from opwright.registry.backends import DOMAIN
from opwright.registry.values import input_of, made_by, operand, with_inputs
from opwright.rewrite.constants import constant, constant_tensor
from opwright.rewrite.emitter import Emitter

_JOINED = "opwright.joined"
# The inputs that have a number for each column, and which of those may have one for all.
_BY_COLUMN = {"MatMul": {2: False}, "QuantizedMatMul": {B_ZERO: True, B_SCALE: True, BIAS: False}}


@dataclass(frozen=True)
class Columns:
    node: ir.Node
    weights: ir.TensorProtocol
    numbers: dict[int, Array]
    """By input, one for each of the product's columns."""
    start: int
    width: int

    @property
    def shared(self) -> Hashable:
        """What must be the same for two to become one."""
        node, apart = self.node, (1, *_BY_COLUMN[self.node.op_type])
        inputs = [(i, value) for i, value in enumerate(node.inputs) if value and i not in apart]
        settings = (node.attributes.get_string(name, "") for name in ("precision", "ranges"))
        return node.op_type, self.weights.dtype, *inputs, *settings

    @property
    def taken(self) -> slice:
        return slice(self.start, self.start + self.width)

    def part(self, start: int, width: int) -> "Columns":
        return replace(self, start=start, width=width)


def columns_of(value: ir.Value) -> Columns | None:
    """All those of the product that makes the value, if nothing follows its bias."""
    if (node := made_by(value, "MatMul") or made_by(value, *_BY_COLUMN, domain=DOMAIN)) is None:
        return None
    weights, by_column = constant_tensor(node.inputs[1]), _BY_COLUMN[node.op_type]
    finished = node.attributes.get_string("activation") or any(node.inputs[max(by_column) + 1 :])
    if finished or weights is None or len(weights.shape) != 2 or not weights.size:
        return None
    width, numbers = weights.shape.numpy()[1], {}
    for slot, may_be_one in by_column.items():
        if given := input_of(node, slot):
            array = constant(given)
            if array is None or not (array.shape == (width,) or (may_be_one and array.size == 1)):
                return None
            numbers[slot] = np.broadcast_to(array.ravel(), width)
    return Columns(node, weights, numbers, 0, width)


def inputs_for(g: Emitter, parts: Sequence[Columns]) -> list[ir.Value | None]:
    """Those of one product that has these columns side by side."""
    joined = {1: _weights_for(g, parts)}
    for slot, dtype in {s: a.dtype for part in parts for s, a in part.numbers.items()}.items():
        rows = [
            p.numbers[slot][p.taken] if slot in p.numbers else np.zeros(p.width, dtype)
            for p in parts
        ]
        joined[slot] = g.constant(np.concatenate(rows))
    return with_inputs(parts[0].node, joined)


def _weights_for(g: Emitter, parts: Sequence[Columns]) -> ir.Value:
    """Read only when they are packed, and once for layers that share them."""
    key = tuple((operand(part.node, 1), part.start, part.width) for part in parts)
    known: dict[Hashable, ir.Value] = key[0][0].meta.setdefault(_JOINED, {})
    if key in known and known[key].graph is parts[0].node.graph:
        return known[key]
    first, pieces = parts[0].weights, [(part.weights, part.taken) for part in parts]
    tensor = ir.LazyTensor(
        lambda: ir.Tensor(np.concatenate([t.numpy()[:, taken] for t, taken in pieces], 1)),
        first.dtype,
        ir.Shape([first.shape.numpy()[0], sum(part.width for part in parts)]),
    )
    known[key] = result = g.Constant(value=tensor)
    return result
