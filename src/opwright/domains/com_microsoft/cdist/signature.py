"""What CDist's nodes look like; the nearest-neighbour node shares most of it."""

from opwright.registry.native import native_schema
from opwright.registry.shape_rule import Dim, ShapeContext

SCHEMA = native_schema(
    "CDist",
    "The distance from each row of A to each row of B. The metrics other than sqeuclidean "
    "and euclidean, and the attribute p, are opwright's extension of version 1.",
)


def shape_rule(context: ShapeContext) -> tuple[Dim, Dim]:
    (m, features), (k, other_features) = context.require_rank(0, 2), context.require_rank(1, 2)
    context.require_equal(features, other_features, "the feature counts of A and B")
    return m, k
