"""MultiHeadAttention, and Attention and QAttention, which also project."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from opwright.domains.adapted.multi_head_attention import reference, rewriting, schemas
from opwright.domains.ai_opwright.attention.adapting import MERIT
from opwright.domains.ai_opwright.attention.cases import DTYPES
from opwright.domains.ai_opwright.quantized.cases import weights
from opwright.dtypes import Array
from opwright.extending.register import register_recent
from opwright.registry.backends import adapted_backends
from opwright.registry.cases import Case, Kind, normal
from opwright.registry.native import tile_memory
from opwright.registry.operator import Memory
from opwright.registry.shape_rule import ShapeContext
from opwright.registry.values import attribute_values

_FLOAT = 4
# The small cases are not gated: they time only the few nodes that make the mask.


def _inputs(
    projects: bool, dtype: str, shape: tuple[int, int, int], rng: np.random.Generator
) -> tuple[Array, ...]:
    batch, length, width = shape
    flags = (np.arange(length) < rng.integers(length // 2, length + 1, (batch, 1))).astype("int32")
    if not projects:
        return *normal(dtype, shape, shape, shape, (3 * width,))(rng), flags
    x, matrix, bias = normal("float32", shape, (width, 3 * width), (3 * width,))(rng)
    return *(a.astype(dtype) for a in (x, matrix / width**0.5, bias)), flags


def _cases(projects: bool) -> Iterator[Case]:
    sizes = [((2, 5, 6), 2, dtype) for dtype in DTYPES] + [((8, 128, 384), 12, "float32")]
    for shape, heads, dtype in sizes:
        yield Case(
            f"{'projecting' if projects else 'multi-head'}-{'x'.join(map(str, shape))}",
            "TEST" if heads == 2 else "BENCHMARK",
            dtype,
            partial(_inputs, projects, dtype, shape),
            {"num_heads": heads},
            constants=(1, 2) if projects else (3,),
            gated=heads > 2,
        )


def _quantized_inputs(shape: tuple[int, int, int], rng: np.random.Generator) -> tuple[Array, ...]:
    codes, scales, bias = weights(rng, shape[2], 3 * shape[2])
    x, flags = rng.integers(0, 256, shape, "uint8"), _inputs(True, "float32", shape, rng)[3]
    return x, codes, bias, np.array(0.01, "float32"), scales, flags, np.array(117, "uint8")


def _quantized_cases() -> Iterator[Case]:
    for shape, heads in (((2, 5, 6), 2), ((8, 128, 384), 12)):
        name, make = f"quantized-{'x'.join(map(str, shape))}", partial(_quantized_inputs, shape)
        kind: Kind = "TEST" if heads == 2 else "BENCHMARK"
        yield Case(
            name, kind, "int8", make, {"num_heads": heads}, constants=(1, 2, 4), gated=heads > 2
        )


def _projections(context: ShapeContext) -> int:
    sizes = (*context.require_rank(0, 3)[:2], context.require_rank(1, 2)[1])
    return _FLOAT * int(np.prod([size for size in sizes if isinstance(size, int)]))


register_recent(
    "MultiHeadAttention",
    "com.microsoft",
    schema=schemas.MULTI_HEAD,
    shape_rule=schemas.multi_head_shapes,
    memory=tile_memory("Attention"),
    reference=reference.multi_head,
    error_bound=reference.multi_head_error_bound,
    backends=adapted_backends(
        "Attention",
        MERIT,
        lambda g, node: rewriting.multi_head(g, *node.inputs, folds=True, **attribute_values(node)),
        rewriting.multi_head_declines,
    ),
    decomposition=rewriting.multi_head,
    cases=partial(_cases, False),
)
register_recent(
    "Attention",
    "com.microsoft",
    schema=schemas.PROJECTING,
    shape_rule=schemas.projecting_shapes,
    memory=Memory(_projections, tile_memory("Attention").per_worker),
    reference=reference.projecting,
    error_bound=reference.projecting_error_bound,
    backends=adapted_backends(
        "Attention",
        MERIT,
        lambda g, node: rewriting.projecting(g, *node.inputs, **attribute_values(node)),
        rewriting.projecting_declines,
    ),
    decomposition=rewriting.projecting,
    cases=partial(_cases, True),
)
register_recent(
    "QAttention",
    "com.microsoft",
    schema=schemas.QUANTIZED,
    shape_rule=partial(schemas.projecting_shapes, past_at=8),
    memory=Memory(_projections, tile_memory("Attention").per_worker),
    reference=reference.quantized,
    error_bound=reference.quantized_error_bound,
    typed_by=2,
    backends=adapted_backends(
        "Attention",
        MERIT,
        lambda g, node: rewriting.quantized(g, *node.inputs, **attribute_values(node)),
        rewriting.quantized_declines,
    ),
    decomposition=rewriting.quantized,
    cases=_quantized_cases,
)
