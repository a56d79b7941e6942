"""Distances as skl2onnx writes them: a Scan over the points, with the queries as its state."""

from functools import partial
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.com_microsoft.cdist.fusions.emit import emit_cdist, require_matrix
from opwright.domains.com_microsoft.cdist.fusions.sums import SUMS, metric_of, rooted
from opwright.domains.com_microsoft.cdist.fusions.tails import swaps_axes
from opwright.registry.values import shape_of
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, Unrelated
from opwright.rewrite.patterns import Patterns

_ORDER_ATTRIBUTES = (
    "scan_input_axes",
    "scan_input_directions",
    "scan_output_axes",
    "scan_output_directions",
)


def _body_pattern(total: Any, op: Any) -> Any:
    return total(op, op.Sub(Var("left"), Var("right")))


_BODIES = Patterns([partial(_body_pattern, total) for total in SUMS])


def _scan(wrappers: tuple[str, ...], op: Any) -> Any:
    _, distances = op.Scan(Var("queries"), Var("points"), _outputs=2)
    for op_type in wrappers:
        distances = getattr(op, op_type)(distances)
    return distances


def _before_copies(value: ir.Value) -> ir.Value:
    while (node := value.producer()) is not None and node.op_identifier() == ("", "Identity", ""):
        assert node.inputs[0] is not None
        value = node.inputs[0]
    return value


def _match_body(body: ir.Graph) -> Match:
    total = _before_copies(body.outputs[-1]).producer()
    if total is not None and total.graph is body and len(body.inputs) == len(body.outputs) == 2:
        for match in _BODIES.ending_at(total):
            if {_before_copies(match["left"]), _before_copies(match["right"])} == set(body.inputs):
                return match
    raise Unrelated("the body computes no distance")


def _check_order(scan: ir.Node, body: ir.Graph) -> None:
    if scan.attributes.get_int("num_scan_inputs") != 1:
        raise Unrelated("it pairs the rows of its inputs")
    if _before_copies(body.outputs[0]) is not body.inputs[0]:
        raise Refusal("the Scan's state changes from one step to the next")
    for name in _ORDER_ATTRIBUTES:
        values = list(scan.attributes.get_ints(name, ()))
        if values not in ([], [0], [-2]):
            raise Refusal(f"the Scan has {name}={values}, so it does not go row by row, in order")


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    scan, queries, points = match.node("Scan"), match["queries"], match["points"]
    body = scan.attributes["body"].as_graph()
    step = _match_body(body)
    _check_order(scan, body)
    metric = metric_of(step, 2, match.get("root"))
    # Where inference lost the queries' shape, the body still declares it.
    require_matrix(body.inputs[0] if shape_of(queries) is None else queries)
    require_matrix(points)
    transposed = match.has("Transpose") and swaps_axes(match.node("Transpose"))
    a, b = (queries, points) if transposed else (points, queries)
    return emit_cdist(g, a, b, match.outputs[0], metric, broadcasts=True)


# A sum of powers is a metric only with its root. Other sums take in what follows step by step.
_BEFORE_ROOT = ((), ("Transpose",), ("Identity", "Transpose"), ("Transpose", "Identity"))
FUSION = Fusion(
    "scan_distance",
    [partial(_scan, ()), *(rooted(partial(_scan, wrappers)) for wrappers in _BEFORE_ROOT)],
    _rewrite,
)
