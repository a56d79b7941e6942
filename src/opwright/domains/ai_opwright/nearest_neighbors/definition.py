import onnx_ir as ir

from opwright.domains.ai_opwright.nearest_neighbors.cases import cases
from opwright.domains.ai_opwright.nearest_neighbors.fusions import FUSIONS
from opwright.domains.ai_opwright.nearest_neighbors.reference import error_bound, reference
from opwright.domains.com_microsoft.cdist import signature as cdist
from opwright.extending.register import register_operator
from opwright.registry.backends import DOMAIN, native_everywhere
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.rewrite.emitter import Emitter

SCHEMA = native_schema(
    "NearestNeighbors",
    "CDist followed by TopK of the smallest, without the matrix of all distances.",
)


def _shape_rule(context: ShapeContext) -> list[Shape]:
    queries, _ = cdist.shape_rule(context)
    return [(queries, context.attributes.get("k"))] * 2


def _decompose(
    g: Emitter, a: ir.Value, b: ir.Value, k: int, metric: str, p: float
) -> list[ir.Value]:
    count = g.constant([k], "int64")
    if metric == "inner_product":
        return list(g.node("TopK", g.MatMul(a, g.Transpose(b)), count, outputs=2))
    order = {"p": p} if metric == "minkowski" else {}
    distances = g.CDist(a, b, domain="com.microsoft", metric=metric, **order)
    return list(g.node("TopK", distances, count, outputs=2, largest=0))


register_operator(
    "NearestNeighbors",
    DOMAIN,
    schema=SCHEMA,
    shape_rule=_shape_rule,
    memory=native_memory("NearestNeighbors"),
    reference=reference,
    error_bound=error_bound,
    backends=native_everywhere(
        "NearestNeighbors", "selects while it computes, accurately far from the origin"
    ),
    fusions=FUSIONS,
    decomposition=_decompose,
    cases=cases,
)
