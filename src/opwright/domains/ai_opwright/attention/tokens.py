"""AttendedTokens and UnmaskedTokens in standard nodes."""

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.attention.decomposition import emit_masks
from opwright.rewrite.emitter import Emitter


def attended(
    g: Emitter, given: ir.Value, *masks: ir.Value | None, **attributes: object
) -> ir.Value:
    """Every token: to compute more of them changes no result."""
    return g.Or(given, g.Not(given))


def unmasked(
    g: Emitter,
    given: ir.Value,
    *masks: ir.Value | None,
    fill: float,
    inverted: int,
    reach: float,
    causal: str,
) -> ir.Value:
    zero = g.constant(np.zeros((1, 1, 1, 1), "float32"))
    levels = emit_masks(g, zero, (*masks, None, None, None)[:3], fill, inverted)
    places = g.count_to(g.dim(given, 1))
    own = g.And(
        g.Equal(g.with_axes("Unsqueeze", places, [1]), places), g.Not(g.Less(levels, -reach))
    )
    count = g.with_axes("ReduceSum", g.cast(own, "float32"), [1, 3], keepdims=0)
    return g.Or(given, g.cast(count, "bool"))
