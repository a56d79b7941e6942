"""How far the masks must lower a key's score for it to count as hidden."""

import onnx_ir as ir

from opwright.graph.padding.region import Region, ancestors, masks_of
from opwright.graph.padding.score_bound import widest_spread
from opwright.registry.values import dtype_name, made_by
from opwright.rewrite.constants import scalar

_CERTAIN = 1e29  # leaves a key no weight for any scores under 1e28
ON_REQUEST = 9000.0
"""Takes the user's word that the -10000 of older exports does."""
_VANISHING = 128  # as an exponent, leaves nothing of a float32
_ROUNDING = 1.1  # covers the products' errors in any precision


class ShortReach(Exception):
    """With the reason."""


def proven_reach(region: Region) -> float:
    """Enough for any input. The weights are read only if a mask may fall short of certainty."""
    levels = [level for level in _levels(region) if level >= ON_REQUEST]
    if levels and min(levels) >= _CERTAIN:
        return _CERTAIN
    reach = 0.0
    for attention in region.attentions:
        reach = max(reach, _ROUNDING * widest_spread(attention) + _VANISHING)
        if levels and max(levels) < min(reach, _CERTAIN):
            raise ShortReach(
                f"the mask lowers their scores by only {max(levels):g}, "
                "which a large score could outweigh"
            )
    return min(reach, _CERTAIN)


def _levels(region: Region) -> list[float]:
    """The sizes of the numbers that the masks are made with."""
    sources = ancestors(mask for node in region.maskings for mask in masks_of(node))
    floats = (value for value in sources if "float" in (dtype_name(value) or ""))
    fills = (node.attributes.get_float("fill", 0.0) for node in region.maskings)
    return [abs(number) for number in (*fills, *map(_number, floats))]


def _number(value: ir.Value) -> float:
    filler = made_by(value, "ConstantOfShape")
    held = filler.attributes.get_tensor("value") if filler else None
    return (scalar(value) or 0.0) if held is None else float(held.numpy().item())
