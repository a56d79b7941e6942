"""RelativeScores: the bias that DeBERTa's queries and keys make with their relative positions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.relative_scores.fusions import FUSION
from opwright.domains.ai_opwright.relative_scores.reference import LIVE, error_bound, reference
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.cases import Case, normal
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.heads_layout import Layout

# Batch, length, heads, size and the tables' rows.
_TESTS = ((2, 5, 3, 6, 4), (1, 50, 2, 19, 128))
_BENCHMARKS = ((1, 16, 6, 64, 512), (8, 128, 6, 64, 512), (1, 512, 12, 64, 512))


def _shape(context: ShapeContext) -> Shape:
    batch, heads, queries, _ = Layout.of(context.attributes, "q").dims(context.shape(0))
    if context.has(LIVE):
        batch, length = context.require_rank(LIVE, 2)
        return [batch, heads, length, length]
    return [batch, heads, queries, (context.shape(2) or [None])[-1]]


def _decompose(g: Emitter, *inputs: Any, **attributes: Any) -> ir.Value:
    given: tuple[Any, ...] = (*inputs, *[None] * LIVE)
    live = given[LIVE]

    def side(name: str, x: ir.Value, table: ir.Value, index: ir.Value) -> ir.Value:
        heads = Layout.of(attributes, name).emit_read(g, x)
        heads = heads if live is None else g.UnpackTokens(heads, live, domain=DOMAIN, axis=2)
        products = g.MatMul(heads, g.Transpose(table, perm=[0, 2, 1]))
        sizes = (g.dim(heads, 0), g.dim(heads, 1), g.dim(index, -2), g.dim(index, -1))
        picks = g.Expand(g.Reshape(index, g.Concat(*sizes[2:], axis=0)), g.Concat(*sizes, axis=0))
        return g.Mul(g.GatherElements(products, picks, axis=3), attributes[f"{name}_scale"])

    scores = side("q", *given[:3])
    if given[3] is not None:
        scores = g.Add(scores, g.Transpose(side("k", *given[3:LIVE]), perm=[0, 1, 3, 2]))
    if live is None:
        return scores
    both = g.And(g.with_axes("Unsqueeze", live, [1, 2]), g.with_axes("Unsqueeze", live, [1, 3]))
    return g.Where(both, scores, 0)


def _inputs(sizes: tuple[int, ...], rng: np.random.Generator) -> tuple[Any, ...]:
    batch, length, heads, size, rows = sizes
    shapes = ((batch, length, heads * size), (heads, rows, size))
    distances = np.arange(length)[:, None] - np.arange(length)
    first, second = (np.clip(rows // 2 + sign * distances, 0, rows - 1) for sign in (1, -1))
    return *normal("float32", *shapes)(rng), first, *normal("float32", *shapes)(rng), second


def _cases() -> Iterator[Case]:
    for sizes in (*_TESTS, *_BENCHMARKS):
        layout = Layout("blw", sizes[2])
        yield Case(
            "x".join(map(str, sizes)),
            "TEST" if sizes in _TESTS else "BENCHMARK",
            "float32",
            partial(_inputs, sizes),
            {**layout.attributes("q"), **layout.attributes("k"), "q_scale": 0.25, "k_scale": 0.125},
            constants=(1, 4),
        )


register_recent(
    "RelativeScores",
    DOMAIN,
    schema=native_schema(
        "RelativeScores",
        "q_scale * Q[i] . QTable[QIndex[i, j]] + k_scale * K[j] . KTable[KIndex[j, i]], by head.",
    ),
    shape_rule=_shape,
    memory=native_memory("RelativeScores"),
    reference=reference,
    error_bound=error_bound,
    backends=(
        NativeBackend(
            name="simd",
            op_type="RelativeScores",
            merit="it multiplies only the rows that are picked",
        ),
    ),
    fusions=(FUSION,),
    decomposition=_decompose,
    cases=_cases,
)
