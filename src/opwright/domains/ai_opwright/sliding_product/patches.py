"""Finds the convolution with which an image model makes a token of each patch.

Its windows do not overlap, so it is one product of the image's own numbers in another order.
"""

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.sliding_product.filters import stored_filters
from opwright.registry.backends import DOMAIN
from opwright.registry.values import made_by, operand, shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import BY_PATCH, Search, permutation, swaps_last_two, traced


def _trace(node: ir.Node) -> Match | None:
    """PyTorch flattens the image and then puts its channels last, and TensorFlow the reverse."""
    if node.op_type == "Transpose":
        view = made_by(operand(node), "Reshape") if swaps_last_two(node, rank=3) else None
    else:
        view = None if node.domain else made_by(operand(node), "Transpose")
        view = view if view and permutation(view) == [0, 2, 3, 1] else None
    conv = view and made_by(operand(view), "Conv")
    if not view or not conv:
        return None
    image, tokens = (shape_of(n.outputs[0]) or () for n in (conv, node))
    if (len(image), len(tokens)) != (4, 3) or image[:2] != tokens[::2] or None in image[:2]:
        return None
    return traced([node, view, conv])


def _patches(g: Emitter, x: ir.Value, window: tuple[int, ...]) -> ir.Value:
    """[batch, patches, the numbers of one], without the edge that fills no whole patch."""

    def sizes(*parts: int | ir.Value) -> ir.Value:
        if all(isinstance(part, int) for part in parts):
            return g.constant(np.array(parts), "int64")
        each = (sizes(part) if isinstance(part, int) else part for part in parts)
        return g.Concat(*each, axis=0)

    def times(a: int | ir.Value, b: int | ir.Value) -> int | ir.Value:
        return a * b if isinstance(a, int) and isinstance(b, int) else g.Mul(sizes(a), sizes(b))

    def count(axis: int, extent: object, step: int) -> int | ir.Value:
        if isinstance(extent, int):
            return extent // step
        # Div rounds towards 0, so an image that is too small fails in the Reshape.
        return g.Add(g.Div(g.Sub(g.dim(x, axis), sizes(step)), sizes(step)), sizes(1))

    _, declared, *extents = shape_of(x) or (None,) * 4
    # The image's own channels, so that the product refuses a wrong number of them.
    channels = declared if isinstance(declared, int) else g.dim(x, 1)
    down, across = counts = list(map(count, (2, 3), extents, window))
    if 0 in counts:
        raise Refusal("the image is smaller than a patch")
    if any(not isinstance(e, int) or e % step for e, step in zip(extents, window, strict=True)):
        x = g.Slice(x, sizes(0, 0), sizes(*map(times, counts, window)), sizes(2, 3))
    cut = g.Reshape(x, sizes(0, 0, down, window[0], across, window[1]))
    ordered = g.Transpose(cut, perm=BY_PATCH)
    return g.Reshape(ordered, sizes(0, times(down, across), times(channels, window[0] * window[1])))


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    conv = g.namesakes["MatMul"] = match.node("Conv")
    weights = stored_filters(conv, 2)
    filters, _, *window = weights.shape.numpy()
    strides, pads = (
        conv.attributes.get_ints("strides", (1, 1)),
        conv.attributes.get_ints("pads", ()),
    )
    if list(strides) != window or any(pads):
        raise Refusal("its windows overlap, leave gaps or are padded")
    if g.opset < 11:
        raise Refusal("it needs opset 11")
    by_column = ir.LazyTensor(
        lambda: ir.Tensor(np.ascontiguousarray(weights.numpy().reshape(filters, -1).T)),
        weights.dtype,
        ir.Shape([weights.size // filters, filters]),
    )
    patches = _patches(g, operand(conv), tuple(window))
    bias = filter(None, conv.inputs[2:])
    return g.MatMul(patches, g.Constant(value=by_column), *bias, domain=DOMAIN)


FUSION = Fusion(
    "patch_conv",
    Search(("Reshape", "Transpose"), _trace, needs=("Conv",)),
    _rewrite,
    lowering=True,
    explained=("Conv",),
)
