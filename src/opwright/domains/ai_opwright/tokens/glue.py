from typing import Any

from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.native import native_memory, native_schema


def register_glue(op_type: str, description: str, **parts: Any) -> None:
    """For a node that only keeps track of tokens, and has no row in ``explain()``."""
    register_recent(
        op_type,
        DOMAIN,
        schema=native_schema(op_type, description),
        memory=native_memory(op_type),
        backends=(NativeBackend(name="scalar", op_type=op_type, vectorised=False, merit=""),),
        **parts,
    )
