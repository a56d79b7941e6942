"""Finds the convolutions with which a speech model makes its tokens.

Only one whose result is turned channels last is taken. That moves the Transpose to its input,
where it meets the convolution before, so a whole stem needs one Transpose, as it did.
"""

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.sliding_product.filters import stored_filters
from opwright.registry.backends import DOMAIN
from opwright.registry.values import attribute_values, input_of, made_by, operand, shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import Search, swaps_last_two, traced


def _trace(node: ir.Node) -> Match | None:
    if not swaps_last_two(node, rank=3):
        return None
    result = operand(node)
    function = made_by(result, "Relu") or made_by(result, "Activate", domain=DOMAIN)
    source = made_by(operand(function) if function else result, "Conv", "Transpose")
    if source is None or (function and input_of(function, 1)):
        return None
    if source.op_type == "Transpose" and not (function and swaps_last_two(source, rank=3)):
        return None
    return traced([node, *([function] if function else []), source])


def _by_window(weights: ir.TensorProtocol) -> ir.TensorProtocol:
    """Read only when they are packed."""
    filters, channels, window = weights.shape.numpy()
    return ir.LazyTensor(
        lambda: ir.Tensor(np.ascontiguousarray(weights.numpy().T).reshape(-1, filters)),
        weights.dtype,
        ir.Shape([window * channels, filters]),
    )


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    if not match.has("Conv"):  # two Transposes, which cancel around an activation
        _, function, first = match.nodes
        attributes = attribute_values(function)
        return g.node(function.op_type, operand(first), domain=function.domain, **attributes)[0]
    conv = g.namesakes["SlidingMatMul"] = match.node("Conv")
    weights, x = stored_filters(conv, 1), operand(conv)
    if (shape_of(x) or ())[1:-1] != (weights.shape[1],):
        raise Refusal(f"its input is not known to have {weights.shape[1]} channels")
    if g.opset < 11:
        raise Refusal("it needs opset 11")
    earlier = made_by(x, "Transpose")
    rows = (
        operand(earlier)
        if earlier and swaps_last_two(earlier, rank=3)
        else g.Transpose(x, perm=[0, 2, 1])
    )
    before, after = conv.attributes.get_ints("pads", (0, 0))
    if before or after:
        rows = g.Pad(rows, g.constant([0, before, 0, 0, after, 0], "int64"))
    epilogue = {"activation": "relu"} if match.has("Relu") else {}
    if match.has("Activate"):
        epilogue = attribute_values(match.node("Activate"))
    return g.SlidingMatMul(
        rows,
        g.Constant(value=_by_window(weights)),
        *filter(None, conv.inputs[2:]),
        domain=DOMAIN,
        stride=conv.attributes.get_ints("strides", (1,))[0],
        **epilogue,
    )


FUSIONS = (
    Fusion(
        "sequence_conv",
        Search(("Transpose",), _trace, needs=("Conv",)),
        _rewrite,
        lowering=True,
        explained=("Conv",),
    ),
)
