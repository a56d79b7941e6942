"""The nodes at the edges of a region that runs without its padding."""

from typing import Any

from opwright.domains.ai_opwright.tokens import decomposition, reference
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Dim, Shape, ShapeContext


def _with_tokens(context: ShapeContext, batch: Dim, length: Dim) -> Shape:
    shape, axis = context.shape(0), context.attributes["axis"]
    return shape and [batch, *shape[1:axis], length, *shape[axis + 1 :]]


def _register(op_type: str, description: str, **parts: Any) -> None:
    register_recent(
        op_type,
        DOMAIN,
        schema=native_schema(op_type, description),
        memory=native_memory(op_type),
        backends=(NativeBackend(name="scalar", op_type=op_type, vectorised=False, merit=""),),
        **parts,
    )


_register(
    "PackTokens",
    "The live tokens of a padded batch, end to end as a batch of one.",
    shape_rule=lambda context: _with_tokens(context, 1, None),
    reference=reference.pack,
    decomposition=decomposition.pack,
)
_register(
    "UnpackTokens",
    "Packed tokens back in their places, with zeros between.",
    shape_rule=lambda context: _with_tokens(context, *context.require_rank(1, 2)),
    reference=reference.unpack,
    decomposition=decomposition.unpack,
)
_register(
    "AttendedTokens",
    "The given tokens, and at least those on which their attention can depend.",
    shape_rule=lambda context: context.shape(0),
    decomposition=decomposition.attended,
)
_register(
    "UnmaskedTokens",
    "The given tokens, and those that attention's masks do not hide from themselves.",
    shape_rule=lambda context: context.shape(0),
    decomposition=decomposition.unmasked,
)
