"""The parameters that kernels declare. They change speed, never a result's bits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

from opwright.arguments import whole_number
from opwright.output.tables import Table
from opwright.registry.node_types import node_types

Tuning: TypeAlias = Mapping[str, int]


@dataclass(frozen=True)
class TuningParameter:
    key: str
    family: str = field(repr=False)
    dtype: str = field(repr=False)
    name: str = field(repr=False)
    default: int
    minimum: int
    maximum: int
    meaning: str


@cache
def tuning_parameters() -> Table[TuningParameter]:
    """Every parameter that ``tuning=`` takes, with its default, range and meaning."""
    declared = {p.key: p for node_type in node_types().values() for p in node_type.tuning}
    rows = (
        TuningParameter(key, p.family, p.dtype, p.name, p.default, p.minimum, p.maximum, p.meaning)
        for key, p in sorted(declared.items())
    )
    return Table(TuningParameter, rows)


def resolve_tuning(tuning: Tuning | None) -> dict[str, int]:
    """Values by full key.

    ``block_size`` sets that parameter everywhere, ``cdist.block_size`` for every type of one
    family, and ``cdist.f32.block_size`` for one type. The more specific key wins.
    """
    if tuning is None:
        return {}
    if not isinstance(tuning, Mapping):
        raise TypeError(f"tuning must map parameter names to integers, not {tuning!r}")
    resolved = {}
    for key in sorted(tuning, key=lambda key: str(key).count(".")):
        meant = [p for p in tuning_parameters() if key in (p.key, p.name, f"{p.family}.{p.name}")]
        if not meant:
            known = ", ".join(p.key for p in tuning_parameters())
            raise ValueError(f"unknown tuning parameter {key!r}; the known ones are {known}")
        value = whole_number(f"tuning parameter {key!r}", tuning[key])
        for parameter in meant:
            if not parameter.minimum <= value <= parameter.maximum:
                raise ValueError(
                    f"tuning parameter {parameter.key!r} must be between {parameter.minimum} "
                    f"and {parameter.maximum}, not {value}"
                )
            resolved[parameter.key] = value
    return resolved
