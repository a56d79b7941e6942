"""AppendHeads: a decoder's cache with the new tokens' heads after it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.cache.fusions import FUSION
from opwright.dtypes import Array
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.cases import Case, normal
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout

# Batch, heads, tokens in the cache, new tokens and size.
_TESTS, _BENCHMARKS = (
    ((2, 3, 4, 2, 5), (1, 2, 70, 1, 33)),
    ((1, 12, 100, 1, 64), (1, 12, 2048, 1, 64)),
)


def _shape(context: ShapeContext) -> Shape:
    before = context.require_rank(0, 4)[2]
    batch, heads, added, size = Layout.of(context.attributes, "x").dims(context.shape(1))
    length = before + added if isinstance(before, int) and isinstance(added, int) else None
    return batch, heads, length, size


def _reference(past: Array, x: Array, **layout: Any) -> Array:
    return np.concatenate([past, Layout.of(layout, "x").read(x)], axis=2, dtype="float64")


def _decompose(g: Emitter, past: ir.Value, x: ir.Value, **layout: Any) -> ir.Value:
    return g.Concat(past, Layout.of(layout, "x").emit_read(g, x), axis=2)


def _cases() -> Iterator[Case]:
    for sizes in (*_TESTS, *_BENCHMARKS):
        batch, heads, before, added, size = sizes
        yield Case(
            "x".join(map(str, sizes)),
            "TEST" if sizes in _TESTS else "BENCHMARK",
            "float32",
            normal("float32", (batch, heads, before, size), (batch, added, heads * size)),
            Layout("blw", heads).attributes("x"),
        )


register_recent(
    "AppendHeads",
    DOMAIN,
    schema=native_schema("AppendHeads", "Past, with the heads of X after it along the length."),
    shape_rule=_shape,
    memory=native_memory("AppendHeads"),
    reference=_reference,
    error_bound=lambda exact, *inputs, **layout: np.zeros_like(exact),
    backends=(
        NativeBackend(name="scalar", op_type="AppendHeads", vectorised=False, merit="one pass"),
    ),
    fusions=(FUSION,),
    decomposition=_decompose,
    cases=_cases,
)
