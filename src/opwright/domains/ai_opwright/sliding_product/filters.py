"""Which convolutions can become products."""

import onnx_ir as ir

from opwright.registry.values import attribute_values, input_of, made_by, operand
from opwright.rewrite.constants import constant_tensor
from opwright.rewrite.fusion import Refusal, Unrelated

_FEWEST_FILTERS = 32  # with fewer, moving the input costs as much as multiplying it


def stored_filters(conv: ir.Node, axes: int) -> ir.TensorProtocol:
    """The weights of a plain convolution along that many axes. Raises Refusal for any other."""
    weights, given = constant_tensor(operand(conv, 1)), attribute_values(conv)
    if weights is None or len(weights.shape) != 2 + axes or not weights.size:
        raise Unrelated("its weights are not stored")
    if made_by(operand(conv), "DequantizeLinear"):
        raise Unrelated("ONNX Runtime fuses it with the quantising around it")
    filters, _, *window = weights.shape.numpy()
    ones = (1,) * axes
    pads, strides = given.get("pads", (0,) * 2 * axes), given.get("strides", ones)
    bias = input_of(conv, 2)
    if (
        list(given.get("kernel_shape", window)) != window
        or (len(pads), len(strides)) != (2 * axes, axes)
        or min(*pads, min(strides) - 1) < 0
        or (bias is not None and bias.shape != ir.Shape([filters]))
    ):
        raise Unrelated("it may be malformed, which is for ONNX Runtime to say")
    if given.get("group", 1) != 1 or tuple(given.get("dilations", ones)) != ones:
        raise Refusal("it has groups or dilations")
    if given.get("auto_pad", "NOTSET") not in (("NOTSET",) if any(pads) else ("NOTSET", "VALID")):
        raise Refusal("auto_pad sets its padding")
    if filters < _FEWEST_FILTERS:
        raise Refusal(f"it has only {filters} filters")
    return weights
