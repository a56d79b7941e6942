"""SlidingMatMul: a convolution along a sequence, with the channels last."""

from collections.abc import Iterator
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.fused_products.decomposition import decompose_matmul
from opwright.domains.ai_opwright.sliding_product import fusions, patches, reference
from opwright.domains.standard.gemm.arrays import DTYPES
from opwright.domains.standard.gemm.backends import backends
from opwright.extending.register import register_operator
from opwright.registry.backends import DOMAIN
from opwright.registry.cases import Case, normal
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.registry.values import shape_of
from opwright.rewrite.emitter import Emitter

_NODE = "SlidingMatMul"
# Batch, length, channels, window, stride and columns. The last two are Whisper-tiny's.
_SIZES = ((2, 11, 5, 3, 2, 33), (1, 3002, 80, 3, 1, 384), (1, 3002, 384, 3, 2, 384))


def _shape(context: ShapeContext) -> Shape:
    (batch, length, channels), (depth, columns) = (context.require_rank(i, 3 - i) for i in (0, 1))
    stride = context.attributes["stride"]
    if stride < 1:
        raise ValueError(f"stride must be at least 1, not {stride}")
    if not (isinstance(channels, int) and isinstance(depth, int)):
        return batch, None, columns
    if not channels or not depth or depth % channels:
        raise ValueError(f"B's {depth} rows are not a whole window of A's {channels} channels")
    window = depth // channels
    if not isinstance(length, int) or length < window:
        return batch, None, columns
    return batch, (length - window) // stride + 1, columns


def _decompose(
    g: Emitter, a: ir.Value, b: ir.Value, *addends: ir.Value | None, stride: int, **rest: Any
) -> ir.Value:
    channels, depth = (shape_of(a) or (None,))[-1], (shape_of(b) or (None,))[0]
    if not (isinstance(channels, int) and isinstance(depth, int)):
        raise ValueError(f"{_NODE} can be expanded only where its channels and window are known")
    window = depth // channels
    taps = [
        g.Slice(a, *(g.constant([n], "int64") for n in (tap, tap + 1 - window or 2**62, 1, stride)))
        for tap in range(window)
    ]
    return decompose_matmul(g, g.Concat(*taps, axis=2), b, *addends, **rest)


def _cases() -> Iterator[Case]:
    for dtype in DTYPES:
        for batch, length, channels, window, stride, columns in _SIZES:
            depth = window * channels
            terms = batch * ((length - window) // stride + 1) * depth * columns
            yield Case(
                f"sliding-{length}x{channels}x{columns}",
                "TEST" if length < 100 else "BENCHMARK",
                dtype,
                normal(dtype, (batch, length, channels), (depth, columns), (columns,)),
                {"stride": stride, "activation": "gelu"},
                (1, 2),
                multiply_adds=terms,
            )


register_operator(
    _NODE,
    DOMAIN,
    schema=native_schema(
        _NODE,
        "Our MatMul of each window of A's rows. A is [batch, length, channels], "
        "and B is [window * channels, columns].",
    ),
    shape_rule=_shape,
    memory=native_memory(_NODE),
    reference=reference.reference,
    error_bound=reference.error_bound,
    typed_by=1,
    backends=backends(_NODE),
    fusions=(*fusions.FUSIONS, patches.FUSION),
    decomposition=_decompose,
    cases=_cases,
)
