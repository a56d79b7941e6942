"""Finds the part of a graph in which tokens meet only through attention under one mask."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

import onnx_ir as ir

from opwright.graph.padding.locality import MASK_INPUTS, RELATIVE, Local, Locality
from opwright.graph.shapes import Inference
from opwright.registry.backends import DOMAIN
from opwright.registry.values import input_of, made_by, node_label, reads

LIVE_INPUT = 6
"""Of Attention and of RelativeScores."""
MASK_ATTRIBUTES = ("fill", "inverted", "causal")


class NoRegion(Exception):
    """With the reason."""


@dataclass
class Region:
    locality: Locality
    attentions: list[ir.Node]
    nodes: dict[ir.Node, Local] = field(default_factory=dict)
    axes: dict[ir.Value, int] = field(default_factory=dict)
    """What the nodes compute, each with the axis of its tokens."""

    @property
    def outputs(self) -> list[ir.Value]:
        return [value for value in self.axes if value.is_graph_output()]

    @property
    def maskings(self) -> list[ir.Node]:
        """One attention for each set of masks."""
        return list({_masking(node): node for node in self.attentions}.values())

    @property
    def exits(self) -> list[tuple[ir.Node, int]]:
        return [use for value in self.axes for use in value.uses() if use.node not in self.nodes]

    def remove(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            del self.nodes[node]
            for value in node.outputs:
                self.axes.pop(value, None)


def attentions_of(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.op_identifier() == (DOMAIN, "Attention", "")]


def find_region(model: ir.Model, inference: Inference) -> Region | None:
    """None if the tokens are packed already."""
    attentions = attentions_of(model)
    if any(input_of(node, LIVE_INPUT) for node in attentions):
        return None
    if model.opset_imports.get("", 17) < 11:
        raise NoRegion("the model's opset is older than 11")
    # Its mask tells padding from tokens. In BART, a decoder's attention may come before it.
    first = next((node for node in attentions if fed_inputs(masks_of(node))), None)
    if first is None:
        raise NoRegion("attention has no mask that comes from the inputs")
    axes = first.attributes.get_string("q_axes", "bhld")
    shape = inference.fact(first.inputs[0]).shape
    if shape is None or not axes.startswith("b"):
        raise NoRegion("the batch is not known to be attention's first axis")
    locality = Locality(
        inference, shape[0], shape[axes.index("l")], model.opset_imports.get("", 17)
    )
    region = Region(locality, [*dict.fromkeys([first, *attentions])])
    _grow(region, model.graph)
    return region


def masks_of(attention: ir.Node) -> list[ir.Value | None]:
    """Relative scores are a part of the scores, and hide no key."""
    masks = (input_of(attention, index) for index in MASK_INPUTS)
    return [None if made_by(mask, RELATIVE, domain=DOMAIN) else mask for mask in masks]


def _masking(attention: ir.Node) -> Hashable:
    given = (attention.attributes.get(name) for name in MASK_ATTRIBUTES)
    return *masks_of(attention), *(a and a.value for a in given)


def ancestors(values: Iterable[ir.Value | None]) -> set[ir.Value]:
    """The values whose elements, and not just their shapes, these depend on."""
    found, pending = set(), list(filter(None, values))
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if (node := value.producer()) and node.op_type not in ("Shape", "Size"):
                pending += reads(node)
    return found


def fed_inputs(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    fed = (value for value in ancestors(values) if value.is_graph_input())
    return sorted(fed, key=lambda value: value.name or "")


def _grow(region: Region, graph: ir.Graph) -> None:
    attended = ancestors(value for node in region.attentions for value in node.inputs[:3])
    # What is computed from the region outside it, with the node by which it left.
    mixed: dict[ir.Value, ir.Node] = {}
    for node in graph:
        read = list(reads(node))
        culprit = next((mixed[value] for value in read if value in mixed), None)
        local = None if culprit else region.locality.of(node, region.axes)
        if not (culprit or local) and node.outputs and node.outputs[0] in attended:
            local = region.locality.as_a_start(node, region.axes)
        if local:
            region.nodes[node] = local
            packed = () if node.op_type == RELATIVE else node.outputs
            region.axes.update((v, local.axis) for v in packed if v.name != "")
        elif node in region.attentions:
            raise NoRegion(
                f"{node_label(culprit)} may mix the tokens"
                if culprit
                else f"{node_label(node)} is not known to have the same tokens as queries and keys"
            )
        elif culprit or any(value in region.axes for value in read):
            mixed.update(dict.fromkeys(node.outputs, culprit or node))
