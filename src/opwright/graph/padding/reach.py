"""How far the masks must lower a key's score for it to count as hidden."""

import onnx_ir as ir

from opwright.graph.padding.region import Region, ancestors, masks_of
from opwright.registry.values import dtype_name, made_by
from opwright.rewrite.constants import scalar

CERTAIN = 1e29
"""Leaves a key no weight for any scores under 1e28."""
ON_REQUEST = 9000.0
"""Takes the user's word that the -10000 of older exports does."""


def short_reach(region: Region) -> float | None:
    """The largest number that the masks are made with, if it hides only on request."""
    sizes = [abs(node.attributes.get_float("fill", 0.0)) for node in region.maskings]
    sources = ancestors(mask for node in region.maskings for mask in masks_of(node))
    sizes += (abs(_number(value)) for value in sources if "float" in (dtype_name(value) or ""))
    return max(sizes) if ON_REQUEST <= max(sizes) < CERTAIN else None


def _number(value: ir.Value) -> float:
    filler = made_by(value, "ConstantOfShape")
    held = filler.attributes.get_tensor("value") if filler else None
    return (scalar(value) or 0.0) if held is None else float(held.numpy().item())
