"""Carries what a user's pattern found, attributes and constants, into the new node's attributes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.registry import lookup
from opwright.registry.schema import Attribute
from opwright.registry.values import shape_of
from opwright.rewrite.constants import constant
from opwright.rewrite.fusion import Match, Refusal, fixed_scalar

_USE = " use #"


def name_captures(nodes: Sequence[Any], keywords: Mapping[str, Var]) -> None:
    """Give each use as an input its own variable: exporters write one number as many constants."""
    for place, node in enumerate(nodes):
        for index, operand in enumerate(node.inputs):
            if any(operand is variable for variable in keywords.values()):
                node.inputs[index] = Var(f"{operand.name}{_USE}{place}.{index}")


def rank_beside(match: Match, value: ir.Value) -> int:
    """The greatest rank among what a value is combined with."""
    reader = next(node for node in match.nodes if value in node.inputs)
    return max((len(shape_of(v) or ()) for v in reader.inputs if v is not value), default=0)


def captured_values(match: Match, attributes: Sequence[Attribute], opset: int) -> dict[str, Any]:
    values = {}
    for attribute in attributes:
        found = [_as(attribute, value) for value in _uses(match, attribute, opset)]
        if others := [value for value in found if value != found[0]]:
            raise Refusal(f"{attribute.name} would be both {found[0]!r} and {others[0]!r}")
        if found and attribute.allowed and found[0] not in attribute.allowed:
            raise Refusal(f"{attribute.name} cannot be {found[0]!r}")
        if found:
            values[attribute.name] = found[0]
    return values


def _uses(match: Match, attribute: Attribute, opset: int) -> Iterator[Any]:
    for name, value in match.bindings.items():
        if name.startswith(attribute.name + _USE):
            yield _constant(match, value, attribute)
    uses = 0
    for node, named in match.named_attributes.items():
        for own in (own for own, pattern in named.items() if pattern.name == attribute.name):
            uses += 1
            given = node.attributes.get(own)
            yield _default(node, own, opset) if given is None else given.value
    if attribute.name in match.bindings and not uses:  # onnxscript forgets some branches' nodes
        raise Refusal(f"{attribute.name} cannot be captured inside this OrValue")


def _constant(match: Match, value: ir.Value, attribute: Attribute) -> Any:
    if not attribute.type.endswith("s"):
        fixed_scalar(value, rank_beside(match, value))
    array = constant(value)
    if array is None or (attribute.type.endswith("s") and array.ndim != 1):
        raise Refusal(f"{value.name!r} is not a fixed list of numbers")
    return array.tolist() if attribute.type.endswith("s") else array.item()


def _default(node: ir.Node, name: str, opset: int) -> Any:
    if node.domain in lookup.domains_of(node.op_type):
        schema = lookup.schema(node.op_type, node.domain, None if node.domain else opset)
        for attribute in schema.attributes:
            if attribute.name == name and attribute.default is not None:
                return attribute.default
    raise Refusal(f"{node.op_type} has no {name}, and no default for it")


def _as(attribute: Attribute, value: Any) -> Any:
    """The value as the attribute would hold it, which must lose nothing."""
    kind = {"int": np.int64, "float": np.float32}.get(attribute.type.removesuffix("s"))
    given = np.asarray(value)
    if given.ndim == attribute.type.endswith("s") and (given.dtype.kind == "U") == (kind is None):
        with np.errstate(all="ignore"):
            held = given.astype(kind or str)
        if held.tolist() == given.tolist():
            return held.tolist()
    raise Refusal(f"{attribute.name}, of type {attribute.type}, cannot hold {value!r} exactly")
