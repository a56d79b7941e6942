"""Rotate: rotary position embeddings, in one pass from wherever the heads lie."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.rotary.fusions import FUSION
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
    for table in tables:
        context.require_equal(heads[-1], table[-1], "the sizes of the heads and of Cos and Sin")
    return context.broadcast(heads, *tables)


def _decompose(g: Emitter, x: ir.Value, cos: ir.Value, sin: ir.Value, **given: Any) -> ir.Value:
    layout = Layout.of(given, "x")
    if not isinstance(size := layout.dims(shape_of(x))[-1], int):
        raise ValueError("Rotate can be expanded only where the size of its heads is known")
    heads = layout.emit_read(g, x)
    first, second = g.slice(heads, 0, size // 2), g.slice(heads, size // 2, size)
    return g.Add(g.Mul(heads, cos), g.Mul(g.Concat(g.Neg(second), first, axis=3), sin))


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


register_recent(
    "Rotate",
    DOMAIN,
    schema=native_schema(
        "Rotate", "X * Cos + T * Sin, where T has each head's halves [a, b] as [-b, a]."
    ),
    shape_rule=_shape,
    memory=native_memory("Rotate"),
    reference=reference,
    error_bound=error_bound,
    backends=(NativeBackend(name="simd", op_type="Rotate", merit="one pass"),),
    fusions=(FUSION,),
    decomposition=_decompose,
    cases=_cases,
)
