"""The ways in which exporters spell pairwise distances."""

from opwright.registry.fusion import Fusion

FUSIONS: tuple[Fusion, ...] = ()
