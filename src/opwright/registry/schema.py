"""What a node of an operator may look like."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    """A key of the schema's type constraints, or a type's name."""
    description: str = ""
    optional: bool = False


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    """``int``, ``float`` or ``string``."""
    default: Any = None
    description: str = ""
    allowed: tuple[Any, ...] = ()
    required: bool = False


@dataclass(frozen=True)
class Schema:
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    type_constraints: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    attributes: tuple[Attribute, ...] = ()
    description: str = ""
    since: int = 1
