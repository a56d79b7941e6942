"""First the core, with its operands as the graph has them; then what lies around it."""

from opwright.domains.ai_opwright.attention.fusions import (
    core,
    einsums,
    heads,
    masks,
    projections,
    result,
)

FUSIONS = (
    einsums.FUSION,
    core.FUSION,
    heads.FUSION,
    masks.FUSION,
    projections.FUSION,
    result.FUSION,
)
