from opwright.domains.ai_opwright.attention.adapting import total_length
from opwright.domains.ai_opwright.attention.cases import DTYPES
from opwright.registry.schema import Attribute, Parameter, Schema
from opwright.registry.shape_rule import Dim, Shape, ShapeContext

FILTER = -10000.0
CODES = ("uint8", "int8")

_SHARED = (
    Attribute("num_heads", "int", required=True),
    Attribute("mask_filter_value", "float", FILTER, "added where the mask is 0"),
    Attribute("scale", "float", 0.0, "0 means one over the root of the head size"),
    Attribute("unidirectional", "int", 0, "1 hides later keys"),
)
_MASK = "[batch] lengths, or flags of [batch, keys] or [batch, queries, keys]"
_SCORE_BIAS = Parameter("attention_bias", "T", "added to the scores", optional=True)
_SHARED_BUFFER = Parameter("past_sequence_length", "int32", optional=True)

MULTI_HEAD = Schema(
    description="Attention of projected queries, keys and values, each [batch, length, width].",
    inputs=(
        Parameter("query"),
        Parameter("key", optional=True),
        Parameter("value", optional=True),
        Parameter("bias", "T", "for the three, end to end", optional=True),
        Parameter("key_padding_mask", "int32", _MASK, optional=True),
        _SCORE_BIAS,
        Parameter("past_key", "T", "[batch, heads, length, size]", optional=True),
        Parameter("past_value", optional=True),
        _SHARED_BUFFER,
        Parameter("cache_indirection", "int32", optional=True),
    ),
    outputs=(
        Parameter("output"),
        *(Parameter(name, optional=True) for name in ("present_key", "present_value", "qk")),
    ),
    type_constraints={"T": DTYPES},
    attributes=_SHARED,
)
PROJECTING = Schema(
    description="Projects its input to queries, keys and values, and attends.",
    inputs=(
        Parameter("input", "T", "[batch, length, width]"),
        Parameter("weights", "T", "for the three, side by side"),
        Parameter("bias", optional=True),
        Parameter("mask_index", "int32", _MASK, optional=True),
        Parameter("past", "T", "[2, batch, heads, length, size]", optional=True),
        _SCORE_BIAS,
        _SHARED_BUFFER,
    ),
    outputs=(Parameter("output"), Parameter("present", optional=True)),
    type_constraints={"T": DTYPES},
    attributes=(
        *_SHARED,
        Attribute("qkv_hidden_sizes", "ints", description="the three widths, if they differ"),
        Attribute("do_rotary", "int", 0),
        Attribute("rotary_embedding_dim", "int", 0),
        Attribute("past_present_share_buffer", "int", 0),
    ),
)


QUANTIZED = Schema(
    description="Attention, with its input and weights as 8-bit codes.",
    inputs=(
        Parameter("input", "U", "[batch, length, width]"),
        Parameter("weight", "W", "for the three, side by side"),
        Parameter("bias"),
        Parameter("input_scale"),
        Parameter("weight_scale", "T", "one number, or one for each column"),
        Parameter("mask_index", "int32", _MASK, optional=True),
        Parameter("input_zero_point", "U", optional=True),
        Parameter("weight_zero_point", "W", optional=True),
        Parameter("past", "T", "[2, batch, heads, length, size]", optional=True),
    ),
    outputs=PROJECTING.outputs,
    type_constraints={"T": ("float32", "float16"), "U": CODES, "W": CODES},
    attributes=(
        *_SHARED,
        *(a for a in PROJECTING.attributes if a.name in ("do_rotary", "past_present_share_buffer")),
    ),
)


def _size(width: Dim, heads: int) -> Dim:
    return width // heads if isinstance(width, int) and heads > 0 else None


def multi_head_shapes(context: ShapeContext) -> list[Shape]:
    (q, k, v), heads = map(context.shape, range(3)), context.attributes["num_heads"]
    if (
        not q
        or not k
        or not v
        or (len(q), len(k), len(v)) not in ((3, 3, 3), (3, 4, 4))
        or context.has(8)
    ):
        return [None] * 4
    width, size = (v[2], _size(v[2], heads)) if len(v) == 3 else (None, v[3])
    width = heads * size if isinstance(size, int) else width
    keys = total_length(context.require_rank(6, 4)[2] if context.has(6) else 0, k[-2])
    present = [(q[0], heads, keys, own) for own in (_size(q[2], heads), size)]
    return [(*q[:2], width), *present, (q[0], heads, q[1], keys)]


def projecting_shapes(context: ShapeContext, past_at: int = 4) -> list[Shape]:
    (batch, length, depth), (rows, columns) = context.require_rank(0, 3), context.require_rank(1, 2)
    context.require_equal(depth, rows, "the input's width and the weights' rows")
    heads, widths = context.attributes["num_heads"], context.attributes.get("qkv_hidden_sizes")
    width = widths[-1] if widths else _size(columns, 3)
    past = context.require_rank(past_at, 5)[3] if context.has(past_at) else 0
    keys = past if context.attributes["past_present_share_buffer"] else total_length(past, length)
    return [(batch, length, width), (2, batch, heads, keys, _size(width, heads))]
