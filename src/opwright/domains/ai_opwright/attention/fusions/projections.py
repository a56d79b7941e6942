"""Makes the products that project one input to queries, keys and values into one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.common import around_attention
from opwright.domains.ai_opwright.attention.layout import Layout
from opwright.domains.ai_opwright.quantized.coverage import B_SCALE, B_ZERO, BIAS
from opwright.dtypes import Array
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, operand, with_inputs
from opwright.rewrite.constants import constant, constant_tensor
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match
from opwright.rewrite.patterns import traced

_JOINED = "opwright.joined"
# The inputs that have a number for each column, and which of those may have one for all.
_COLUMNS = {"MatMul": {2: False}, "QuantizedMatMul": {B_ZERO: True, B_SCALE: True, BIAS: False}}


@dataclass(frozen=True)
class _Projection:
    index: int
    """Of the attention's input."""
    node: ir.Node
    weights: ir.TensorProtocol
    columns: dict[int, Array]

    @property
    def width(self) -> int:
        return self.weights.shape.numpy()[1]

    @property
    def shared(self) -> Hashable:
        """What must be the same for two to become one."""
        node, apart = self.node, (1, *_COLUMNS[self.node.op_type])
        inputs = [(i, value) for i, value in enumerate(node.inputs) if value and i not in apart]
        settings = (node.attributes.get_string(name, "") for name in ("precision", "ranges"))
        return node.op_type, self.weights.dtype, *inputs, *settings


def _projection(attention: ir.Node, index: int) -> _Projection | None:
    value, layout = operand(attention, index), Layout.of(attribute_values(attention), "qkv"[index])
    node = made_by(value, "MatMul") or made_by(value, *_COLUMNS, domain=DOMAIN)
    if node is None or node.graph is not attention.graph or len(value.uses()) > 1:
        return None
    if not layout.is_wide or layout.size or layout.start or value.is_graph_output():
        return None
    weights, per_column = constant_tensor(node.inputs[1]), _COLUMNS[node.op_type]
    finished = node.attributes.get_string("activation") or any(node.inputs[max(per_column) + 1 :])
    if finished or weights is None or len(weights.shape) != 2 or not weights.size:
        return None
    found = _Projection(index, node, weights, {})
    for slot, may_be_one in per_column.items():
        if given := input_of(node, slot):
            array = constant(given)
            if array is None or not (
                array.shape == (found.width,) or (may_be_one and array.size == 1)
            ):
                return None
            found.columns[slot] = np.broadcast_to(array.ravel(), found.width)
    return None if found.width % layout.heads else found


def _trace(node: ir.Node) -> Match | None:
    groups: dict[Hashable, list[_Projection]] = {}
    for found in filter(None, (_projection(node, index) for index in range(3))):
        groups.setdefault(found.shared, []).append(found)
    parts = max(groups.values(), key=len, default=[])
    return traced([node, *(part.node for part in parts)], parts=parts) if len(parts) > 1 else None


def _joined_weights(g: Emitter, parts: Sequence[_Projection]) -> ir.Value:
    """Read only when they are packed, and once for layers that share them."""
    sources = tuple(operand(part.node, 1) for part in parts)
    known: dict[Hashable, ir.Value] = sources[0].meta.setdefault(_JOINED, {})
    if sources in known and known[sources].graph is parts[0].node.graph:
        return known[sources]
    tensors = [part.weights for part in parts]
    shape = ir.Shape([tensors[0].shape.numpy()[0], sum(part.width for part in parts)])
    tensor = ir.LazyTensor(
        lambda: ir.Tensor(np.concatenate([t.numpy() for t in tensors], 1)), tensors[0].dtype, shape
    )
    known[sources] = result = g.Constant(value=tensor)
    return result


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    node, parts = match.nodes[0], match.bindings["parts"]
    first, joined = parts[0].node, {1: _joined_weights(g, parts)}
    for slot, dtype in {s: a.dtype for part in parts for s, a in part.columns.items()}.items():
        rows = [part.columns.get(slot, np.zeros(part.width, dtype)) for part in parts]
        joined[slot] = g.constant(np.concatenate(rows))
    own = attribute_values(first)
    [product] = g.node(first.op_type, *with_inputs(first, joined), domain=DOMAIN, **own)
    inputs, attributes, start = list(node.inputs), attribute_values(node), 0
    for part in parts:
        name = "qkv"[part.index]
        layout = Layout.of(attributes, name)
        attributes |= replace(layout, size=part.width // layout.heads, start=start).attributes(name)
        inputs[part.index], start = product, start + part.width
    return g.Attention(*inputs, domain=DOMAIN, **attributes)


FUSION = around_attention("attention_projections", _trace, _rewrite)
