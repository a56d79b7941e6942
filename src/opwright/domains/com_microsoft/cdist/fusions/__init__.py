"""The ways in which exporters spell pairwise distances."""

from opwright.domains.com_microsoft.cdist.fusions import (
    broadcast,
    cosine,
    expansions,
    missing_values,
    scan,
    svm,
    tails,
)

FUSIONS = (
    broadcast.FUSION,
    scan.FUSION,
    *expansions.FUSIONS,
    cosine.FUSION,
    missing_values.FUSION,
    svm.FUSION,
    *tails.FUSIONS,
)
