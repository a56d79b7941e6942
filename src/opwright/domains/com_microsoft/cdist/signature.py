"""What CDist's nodes look like; the nearest-neighbour node shares most of it."""

from opwright.domains.com_microsoft.cdist.arrays import DTYPES
from opwright.domains.com_microsoft.cdist.reference import METRICS
from opwright.registry.schema import Attribute, Parameter, Schema
from opwright.registry.shape_rule import Dim, ShapeContext

SCHEMA = Schema(
    description=(
        "The distance from each row of A to each row of B. The metrics other than sqeuclidean "
        "and euclidean, and the attribute p, are opwright's extension of version 1."
    ),
    inputs=(Parameter("A", "T", "M points, as [M, N]"), Parameter("B", "T", "K points, as [K, N]")),
    outputs=(Parameter("C", "T", "the distances, as [M, K]"),),
    type_constraints={"T": DTYPES},
    attributes=(
        Attribute("metric", "string", "sqeuclidean", "as SciPy defines it", allowed=METRICS),
        Attribute("p", "float", 2.0, "the order of the minkowski metric"),
    ),
)


def shape_rule(context: ShapeContext) -> tuple[Dim, Dim]:
    (m, features), (k, other_features) = context.require_rank(0, 2), context.require_rank(1, 2)
    context.require_equal(features, other_features, "the feature counts of A and B")
    return m, k
