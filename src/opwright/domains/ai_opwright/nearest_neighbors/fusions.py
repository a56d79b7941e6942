"""Distances followed by a selection of the smallest."""

from opwright.registry.fusion import Fusion

FUSIONS: tuple[Fusion, ...] = ()
