"""Turns the patterns of a notebook cell into fusions."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Constant, Var

from opwright.extending.cell_schemas import listed, require_keys
from opwright.registry import lookup
from opwright.registry.schema import Schema
from opwright.registry.values import dtype_name, node_label, shape_of
from opwright.rewrite.constants import constant
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, require_scalar


def make_fusion(name: str, given: Any, schema: Schema) -> Fusion:
    """From a pattern whose variables are the operator's inputs, or a dict that holds one."""
    what = f"fusion {name!r}"
    fields = {"pattern": given} if callable(given) else given
    require_keys(what, fields, ("pattern",), "check", "attributes")
    pattern, objection = fields["pattern"], fields.get("check")
    variables = list(inspect.signature(pattern).parameters)[1:]
    attributes = fields.get("attributes", {})
    _check_replacement(what, schema, len(variables), attributes)

    literals: dict[str, Any] = {}

    def with_named_literals(op: Any) -> Any:
        literals.clear()
        return _name_literals(pattern(op, *map(Var, variables)), literals)

    def check(match: Match) -> None:
        inputs = [match[variable] for variable in variables]
        _require_types(schema, inputs)
        for literal, expected in literals.items():
            _require_literal(match, match[literal], expected)
        if objection and (reason := objection(*inputs)):
            if not isinstance(reason, str):
                raise TypeError(f"the check of {what} must return a reason not to fuse, or None")
            raise Refusal(reason)

    def rewrite(g: Emitter, match: Match) -> Sequence[ir.Value]:
        for node, named in match.named_attributes.items():
            _require_defaults(node, named, g.opset)
        inputs = (match[variable] for variable in variables)
        return g.node(
            schema.op_type, *inputs, domain=schema.domain, outputs=len(schema.outputs), **attributes
        )

    fusion = Fusion(name, [with_named_literals], rewrite, check)
    # A broken pattern must fail here, not in every later Session.
    fusion.finder.by_last_operator  # noqa: B018
    return fusion


def _check_replacement(
    what: str, schema: Schema, inputs: int, attributes: Mapping[str, Any]
) -> None:
    values = [ir.Value() for _ in range(inputs)]
    try:
        schema.check(ir.node(schema.op_type, values, attributes, num_outputs=len(schema.outputs)))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what} would write a node that breaks the schema: {error}") from None


def _require_defaults(node: ir.Node, named: Collection[str], opset: int) -> None:
    """An attribute that a pattern leaves out means its default, as in the latest opset."""
    if node.domain not in lookup.domains_of(node.op_type):
        if others := sorted(set(node.attributes) - set(named)):
            raise Refusal(f"{node_label(node)} has {others[0]}, and the pattern does not")
        return
    latest = {a.name: a for a in lookup.schema(node.op_type, node.domain).attributes}
    rank = len(shape_of(node.inputs[0]) or ()) if node.inputs else 0

    def meaning(name: str, value: Any) -> Any:
        if name == "axis" and rank and value is not None:
            return value % rank
        if name == "perm" and value is None and rank:
            return tuple(range(rank))[::-1]
        if isinstance(value, float):
            return np.float32(value)
        return tuple(value) if isinstance(value, list) else value

    for own in lookup.schema(node.op_type, node.domain, None if node.domain else opset).attributes:
        expected = latest.get(own.name, own)
        if own.name in named or expected.required:
            continue
        given = node.attributes.get(own.name)
        found = own.default if given is None else given.value
        if meaning(own.name, found) != meaning(own.name, expected.default):
            raise Refusal(
                f"{node_label(node)} has {own.name}={found!r}, where the pattern has the default"
            )


def _require_types(schema: Schema, inputs: Sequence[ir.Value]) -> None:
    if any(dtype_name(value) is None for value in inputs):
        raise Refusal("the types of its inputs are not known")
    probe = ir.node(schema.op_type, [ir.Value(type=value.type) for value in inputs])
    try:
        schema.check_types(probe)
    except TypeError as error:
        raise Refusal(str(error)) from None


def _name_literals(output: Any, literals: dict[str, Any]) -> Any:
    """Turn a pattern's numbers into variables, and note what each must be.

    onnxscript's own matching of numbers is approximate, misses Constant nodes, and accepts an
    initializer that a feed can override.
    """
    for value in listed(output):
        node = None if value is None else value.producer()
        if node is None:
            continue
        for index, operand in enumerate(node.inputs):
            if isinstance(operand, Constant):
                node.inputs[index] = Var(name := f"{operand.value!r} #{len(literals)}")
                literals[name] = operand.value
        _name_literals(node.inputs, literals)
    return output


def _require_literal(match: Match, value: ir.Value, expected: float | list[float]) -> None:
    if isinstance(expected, list):
        if (found := constant(value)) is None or found.tolist() != expected:
            raise Refusal(f"{value.name!r} is not fixed at {expected}")
        return
    reader = next(node for node in match.nodes if value in node.inputs)
    rank = max((len(shape_of(v) or ()) for v in reader.inputs if v is not value), default=0)
    require_scalar(value, expected, rank, "the pattern")
