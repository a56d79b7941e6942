"""Leaves a batch's padded tokens out of the nodes that work token by token, and of attention."""

import onnx_ir as ir

from opwright.graph.explanation import WOULD_SKIP
from opwright.graph.padding.packing import pack_region
from opwright.graph.padding.reach import ON_REQUEST, ShortReach, proven_reach
from opwright.graph.padding.region import NoRegion, find_region
from opwright.graph.padding.tail import settle_exits
from opwright.graph.precision.int8 import quantising_products
from opwright.graph.shapes import Inference
from opwright.registry.options import PADDING, Options
from opwright.registry.values import node_label


def skip_padding(model: ir.Model, inference: Inference, options: Options) -> list[str]:
    """Where no output can tell, or the options ask for it. Returns the notes for ``explain()``."""
    asked = options.padding == "skip"
    try:
        if PADDING in options.disable:
            raise NoRegion(f"{PADDING!r} is disabled")
        region = find_region(model, inference)
        if region is None:
            return ["Padding: the model skips it already."]
        exits = settle_exits(region)
    except NoRegion as reason:
        return [f"Padding: none is skipped, since {reason}."] if asked else []

    pooled = {use: pooling for use, pooling in exits.items() if pooling}
    reached = [f"the output {value.name!r}" for value in region.outputs]
    reached += [node_label(reader) for reader, index in exits if (reader, index) not in pooled]
    where = reached[0] + " and more" * (len(reached) > 1) if reached else ""
    why = f"they reach {where}" if reached else ""
    if not reached and not region.nodes.keys().isdisjoint(quantising_products(model)):
        why = "they count towards the ranges by which the model quantises"
    try:
        reach = ON_REQUEST if asked or why else proven_reach(region)
    except ShortReach as reason:
        why = str(reason)
    if why and not asked:
        return [
            f"Padding: padded tokens are computed, since {why}. "
            f"{WOULD_SKIP}, which is faster on padded batches."
        ]
    pack_region(model, region, pooled, reach)
    if reached:
        return [f"Padding: padded tokens are skipped, and are zero where they reach {where}."]
    return ["Padding: padded tokens are skipped, since they cannot reach an output."]
