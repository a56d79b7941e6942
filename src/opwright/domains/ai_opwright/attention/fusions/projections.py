"""Makes the products that project one input to queries, keys and values into one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.attention.fusions.common import around_attention
from opwright.domains.ai_opwright.attention.layout import Layout
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, dtype_name, input_of, made_by, operand
from opwright.rewrite.constants import constant_tensor
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Match
from opwright.rewrite.patterns import traced

_JOINED = "opwright.joined"


@dataclass(frozen=True)
class _Projection:
    index: int
    """Of the attention's input."""
    node: ir.Node
    weights: ir.TensorProtocol
    bias: ir.TensorProtocol | None

    @property
    def width(self) -> int:
        return self.weights.shape.numpy()[1]


def _projection(attention: ir.Node, index: int) -> _Projection | None:
    value, layout = operand(attention, index), Layout.of(attribute_values(attention), "qkv"[index])
    node = made_by(value, "MatMul") or made_by(value, "MatMul", domain=DOMAIN)
    if (
        node is None
        or not layout.is_wide
        or layout.size
        or layout.start
        or node.graph is not attention.graph
    ):
        return None
    weights, bias = (constant_tensor(input_of(node, i)) for i in (1, 2))
    plain = not node.attributes.get_string("activation") and not input_of(node, 3)
    if not plain or len(value.uses()) > 1 or value.is_graph_output():
        return None
    if weights is None or len(weights.shape) != 2 or not weights.size:
        return None
    found = _Projection(index, node, weights, bias)
    biased = bias is not None and bias.shape.numpy() == (found.width,)
    whole = found.width % layout.heads == 0
    return found if whole and (biased or not input_of(node, 2)) else None


def _trace(node: ir.Node) -> Match | None:
    groups: dict[Hashable, list[_Projection]] = {}
    for found in filter(None, (_projection(node, index) for index in range(3))):
        precision = found.node.attributes.get_string("precision", "exact")
        groups.setdefault((operand(found.node), found.weights.dtype, precision), []).append(found)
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
    source, bias = operand(parts[0].node), None
    if any(part.bias is not None for part in parts):
        rows = [np.zeros(p.width) if p.bias is None else p.bias.numpy().ravel() for p in parts]
        bias = g.constant(
            np.concatenate([row.astype("float64") for row in rows]), dtype_name(source)
        )
    own = attribute_values(parts[0].node)
    product = g.MatMul(source, _joined_weights(g, parts), bias, domain=DOMAIN, **own)
    inputs, attributes, start = list(node.inputs), attribute_values(node), 0
    for part in parts:
        name = "qkv"[part.index]
        layout = Layout.of(attributes, name)
        attributes |= replace(layout, size=part.width // layout.heads, start=start).attributes(name)
        inputs[part.index], start = product, start + part.width
    return g.Attention(*inputs, domain=DOMAIN, **attributes)


FUSION = around_attention("attention_projections", _trace, _rewrite)
