"""The ways in which exporters spell pairwise distances."""

from opwright.domains.com_microsoft.cdist.fusions import broadcast, expansions, scan, tails

FUSIONS = (broadcast.FUSION, scan.FUSION, *expansions.FUSIONS, *tails.FUSIONS)
