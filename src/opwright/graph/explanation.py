"""What ``explain()`` says of a model's nodes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import onnx_ir as ir

AT_LOAD = "its inputs are constant, so it is computed once, at load"
_NEAR_MISS = "opwright.near_miss"


@dataclass(frozen=True)
class Route:
    node: str
    op_type: str
    route: Literal["native", "promoted", "onnxruntime"]
    kernel: str | None
    """The usage name, for a native route."""
    reason: str


def note_near_miss(node: ir.Node, fusion: str, reason: str) -> None:
    node.meta[_NEAR_MISS] = f"not fused as {fusion}: {reason}"


def hosted_route(node: ir.Node, reason: str, *, promoted: bool = False) -> Route:
    reason = node.meta.get(_NEAR_MISS, reason)
    if promoted:
        reason = f"{reason}; ONNX Runtime computes it in float32"
    return Route(
        node.name or "", node.op_type, "promoted" if promoted else "onnxruntime", None, reason
    )


def settled_notes(before: Iterable[ir.Node], after: Iterable[ir.Node]) -> list[str]:
    """Counts the nodes that normalising took away, which have no row."""
    kept = {node.name for node in after}
    counts = Counter(n.op_type for n in before if n.name not in kept and n.op_type != "Constant")
    listed = ", ".join(f"{count} {op_type}" for op_type, count in counts.most_common())
    return [f"Settled at load, so they do not run: {listed}."] if counts else []


def accuracy_notes(hosted: Iterable[ir.Node]) -> list[str]:
    """Where ONNX Runtime's optimiser trades accuracy for speed, as it would without us."""
    products = (node for node in hosted if node.op_type in ("Conv", "Gemm", "MatMul"))
    sources = (value.producer() for node in products for value in filter(None, node.inputs))
    if any(source and source.op_type == "DequantizeLinear" for source in sources):
        return [
            "Where one operand of a product is quantised, ONNX Runtime may round the other to "
            "int8 too, as it does without opwright."
        ]
    return []
