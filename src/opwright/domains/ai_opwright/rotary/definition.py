"""Rotate: rotary position embeddings, in one pass from wherever the heads lie."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.rotary.fusions import FUSIONS
from opwright.domains.ai_opwright.rotary.reference import error_bound, reference
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.cases import Case, normal
from opwright.registry.native import native_memory, native_schema
from opwright.registry.node_types import native_dtypes
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.registry.values import shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout

# Batch, length, heads and size.
_TESTS, _BENCHMARKS = ((2, 5, 3, 6), (1, 2, 2, 70)), ((1, 1, 9, 64), (8, 128, 12, 64))


def _shape(context: ShapeContext) -> Shape:
    heads = Layout.of(context.attributes, "x").dims(context.shape(0))
    tables = [context.shape(index) or (None,) * 4 for index in (1, 2)]
    span = context.attributes["span"] or heads[-1]
    for table in tables:
        context.require_equal(span, table[-1], "the sizes of what turns and of Cos and Sin")
    return [*context.broadcast([*heads[:-1], span], *tables)[:-1], heads[-1]]


def _decompose(g: Emitter, x: ir.Value, cos: ir.Value, sin: ir.Value, **given: Any) -> ir.Value:
    layout = Layout.of(given, "x")
    if not isinstance(size := layout.dims(shape_of(x))[-1], int):
        raise ValueError("Rotate can be expanded only where the size of its heads is known")
    heads, span = layout.emit_read(g, x), given["span"] or size
    part = heads if span == size else g.slice(heads, 0, span)
    if given["neighbours"]:
        swapped = g.Gather(part, g.constant([i ^ 1 for i in range(span)], "int64"), axis=3)
        turned = g.Mul(swapped, g.constant_like([-1, 1] * (span // 2), x))
    else:
        turned = g.Concat(
            g.Neg(g.slice(part, span // 2, span)), g.slice(part, 0, span // 2), axis=3
        )
    result = g.Add(g.Mul(part, cos), g.Mul(turned, sin))
    if span == size:
        return result
    # The tables may have widened the result.
    widened = g.Concat(g.slice(g.Shape(result), 0, 3), g.constant([1], "int64"), axis=0)
    return g.Concat(result, g.Expand(g.slice(heads, span, size), widened), axis=3)


def _cases() -> Iterator[Case]:
    for dtype in native_dtypes("Rotate"):
        for sizes in (*_TESTS, *(_BENCHMARKS if dtype == "float32" else ())):
            batch, length, heads, size = sizes
            yield Case(
                "x".join(map(str, sizes)),
                "TEST" if sizes in _TESTS else "BENCHMARK",
                dtype,
                normal(dtype, (batch, length, heads * size), (length, size), (length, size)),
                Layout("blw", heads).attributes("x"),
                gated=dtype == "float32",
            )
        inputs = normal(dtype, (2, 3, 5, 24), (5, 18), (5, 18))
        yield Case("neighbours-of-a-part", "TEST", dtype, inputs, {"span": 18, "neighbours": 1})


register_recent(
    "Rotate",
    DOMAIN,
    schema=native_schema(
        "Rotate", "X * Cos + T * Sin, where T has a head's halves or neighbours [a, b] as [-b, a]."
    ),
    shape_rule=_shape,
    memory=native_memory("Rotate"),
    reference=reference,
    error_bound=error_bound,
    backends=(NativeBackend(name="simd", op_type="Rotate", merit="one pass"),),
    fusions=FUSIONS,
    decomposition=_decompose,
    cases=_cases,
)
