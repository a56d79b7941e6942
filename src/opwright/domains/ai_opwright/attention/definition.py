"""Attention as lowering leaves it: with its masks, and its heads wherever they lie."""

from dataclasses import dataclass

import onnx_ir as ir

from opwright.domains.ai_opwright.attention import tokens
from opwright.domains.ai_opwright.attention.adapting import MERIT
from opwright.domains.ai_opwright.attention.cases import cases
from opwright.domains.ai_opwright.attention.decomposition import decompose
from opwright.domains.ai_opwright.attention.fusions import FUSIONS
from opwright.domains.ai_opwright.attention.fusions.common import MASKS
from opwright.domains.ai_opwright.attention.reference import error_bound, reference
from opwright.domains.ai_opwright.tokens.glue import register_glue
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.native import native_memory, native_schema
from opwright.registry.options import Options
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.registry.values import is_kept_exact
from opwright.rewrite.heads_layout import Layout


@dataclass(frozen=True, kw_only=True)
class _AttentionBackend(NativeBackend):
    def configure(self, node: ir.Node, options: Options) -> str | None:
        exact, rounded = (self.kernel_of(node, options, precision=p) for p in ("exact", "bf16"))
        if options.precision not in ("bf16", "int8") or rounded == exact or is_kept_exact(node):
            return None
        node.attributes["precision"] = ir.AttrString("precision", "bf16")
        return f"precision={options.precision!r} rounds its operands and weights to bfloat16"


def _shape(context: ShapeContext) -> Shape:
    attributes = context.attributes
    q, k, v = (Layout.of(attributes, name).dims(context.shape(i)) for i, name in enumerate("qkv"))
    context.require_equal(q[3], k[3], "the sizes of the queries and the keys")
    shared = ([x[0], 1 if attributes["grouped"] and q[1] != 1 else x[1], 1, 1] for x in (k, v))
    masks = (context.shape(i) for i in MASKS if attributes["widens"] and context.has(i))
    scores = context.broadcast(
        [*q[:3], 1], *shared, *((None,) * 4 if m is None else m for m in masks)
    )
    return Layout.of(attributes, "y").shape([*scores[-4:-1], v[3]])


register_recent(
    "Attention",
    DOMAIN,
    schema=native_schema("Attention", "softmax(masked(scale * Q * K^T)) * V, for each head."),
    shape_rule=lambda context: [_shape(context), [2]],
    memory=native_memory("Attention"),
    reference=reference,
    error_bound=error_bound,
    backends=(_AttentionBackend(name="simd", op_type="Attention", merit=MERIT),),
    fusions=FUSIONS,
    decomposition=decompose,
    cases=cases,
)
register_glue(
    "AttendedTokens",
    "The given tokens, and at least those on which their attention can depend.",
    shape_rule=lambda context: context.shape(0),
    decomposition=tokens.attended,
)
register_glue(
    "UnmaskedTokens",
    "The given tokens, and those that attention's masks do not hide from themselves.",
    shape_rule=lambda context: context.shape(0),
    decomposition=tokens.unmasked,
)
