"""What one Session asked for. Each Session sees the registry through its own options."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opwright.machine import CpuInfo

PADDING, NARROW_VALUES = PASSES = "padding", "bf16_values"
"""The rewrites of a whole graph that ``disable`` can name."""


@dataclass(frozen=True)
class Options:
    cpu: CpuInfo
    isa: str
    precision: str = "exact"
    disable: frozenset[str] = frozenset()
    backend: str | None = None
    """A backend asked for by name: it goes first wherever it applies."""
    tuning: Mapping[str, int] = field(default_factory=dict)
    padding: str = "keep"
    keep_exact: frozenset[str] = frozenset()
    """The names of nodes whose precision is never lowered."""

    @property
    def target(self) -> dict[str, str]:
        """The attributes that tell a vectorised node which instructions it may use."""
        without = ",".join(f for f in self.cpu.features if f in self.disable)
        return {"isa": self.isa, **({"without": without} if without else {})}
