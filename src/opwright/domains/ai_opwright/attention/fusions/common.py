from collections.abc import Callable, Collection

import onnx_ir as ir

from opwright.registry.backends import DOMAIN
from opwright.registry.node_types import input_places
from opwright.registry.values import rank_of
from opwright.rewrite.constants import scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match
from opwright.rewrite.patterns import Search, operand_pairs

NEEDS = ("Attention", "MultiHeadAttention", "QAttention", "Softmax")
MASKS = BIAS, KEEP, MASK = input_places("Attention", "Bias", "Keep", "Mask")


def around_attention(
    name: str,
    trace: Callable[[ir.Node], Match | None],
    rewrite: Callable[[Emitter, Match], ir.Value | list[ir.Value]],
    shareable: Collection[str] = (),
) -> Fusion:
    """A fusion that is traced from one of our attention nodes."""
    search = Search(("Attention",), lambda n: trace(n) if n.domain == DOMAIN else None, NEEDS)
    return Fusion(name, search, rewrite, lowering=True, shareable=shareable)


def scaling(node: ir.Node) -> tuple[ir.Value, float] | None:
    """What a Mul or Div scales, and by how much, if that is near enough to 1 to be moved."""
    for value, other in operand_pairs(node) if node.op_type in ("Mul", "Div") else ():
        factor = scalar(other)
        if (
            factor
            and 2.0**-20 <= abs(factor) <= 2.0**20
            and (rank_of(other) or 0) <= (rank_of(value) or 0)
        ):
            return value, 1 / factor if node.op_type == "Div" else factor
    return None
