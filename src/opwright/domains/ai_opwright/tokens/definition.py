"""The nodes at the edges of a region that runs without its padding."""

from opwright.domains.ai_opwright.tokens import decomposition, reference
from opwright.domains.ai_opwright.tokens.glue import register_glue
from opwright.registry.shape_rule import Dim, Shape, ShapeContext


def _with_tokens(context: ShapeContext, batch: Dim, length: Dim) -> Shape:
    shape, axis = context.shape(0), context.attributes["axis"]
    return shape and [batch, *shape[1:axis], length, *shape[axis + 1 :]]


register_glue(
    "PackTokens",
    "The live tokens of a padded batch, end to end as a batch of one.",
    shape_rule=lambda context: _with_tokens(context, 1, None),
    reference=reference.pack,
    decomposition=decomposition.pack,
)
register_glue(
    "UnpackTokens",
    "Packed tokens back in their places, with zeros between.",
    shape_rule=lambda context: _with_tokens(context, *context.require_rank(1, 2)),
    reference=reference.unpack,
    decomposition=decomposition.unpack,
)
