"""Turns the patterns of a notebook cell into fusions."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Constant, Var

from opwright.extending.captures import captured_values, name_captures, rank_beside
from opwright.extending.cell_schemas import listed, require_keys
from opwright.registry import lookup
from opwright.registry.schema import Attribute, Schema
from opwright.registry.values import dtype_name, node_label, shape_of
from opwright.rewrite.constants import constant
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, require_scalar
from opwright.rewrite.patterns import PatternFunction


def make_fusion(name: str, given: Any, schema: Schema) -> Fusion:
    """From a pattern whose variables are the operator's inputs, a list of them, or a dict."""
    what = f"fusion {name!r}"
    fields = given if isinstance(given, Mapping) else {"pattern": given}
    require_keys(what, fields, ("pattern",), "check", "attributes")
    patterns, objection = listed(fields["pattern"]), fields.get("check")
    if not patterns or not all(map(callable, patterns)):
        raise TypeError(f"{what} must be a pattern such as lambda op, x: ..., or a list of them")
    variables, captured = _parameters(what, patterns, schema)
    attributes = fields.get("attributes", {})
    _check_replacement(what, schema, len(variables), attributes, captured)
    literals: dict[str, Any] = {}

    def with_named_literals(pattern: PatternFunction, op: Any) -> Any:
        keywords = {a: Var(a, can_match_none=True) for a in _keywords(pattern)}
        outputs = pattern(op, *map(Var, variables), **keywords)
        if len(listed(outputs)) > len(schema.outputs):
            raise ValueError(f"{what} has more results than {schema.op_type} has outputs")
        _name_literals(op.nodes(), literals)
        name_captures(op.nodes(), keywords)
        return outputs

    def check(match: Match) -> None:
        inputs = [match[variable] for variable in variables]
        _require_types(schema, inputs)
        for literal, expected in literals.items():
            if (value := match.get(literal)) is not None:
                _require_literal(match, value, expected)
        if objection and (reason := objection(*inputs)):
            if not isinstance(reason, str):
                raise TypeError(f"the check of {what} must return a reason not to fuse, or None")
            raise Refusal(reason)

    def rewrite(g: Emitter, match: Match) -> Sequence[ir.Value]:
        for node in match.nodes:
            _require_defaults(node, match.named_attributes.get(node, ()), g.opset)
        values = {**attributes, **captured_values(match, captured, g.opset)}
        for attribute in captured:
            if attribute.required and attribute.name not in values:
                raise Refusal(f"this pattern gives no {attribute.name}")
        inputs = (match[variable] for variable in variables)
        outputs = len(schema.outputs)
        made = g.node(schema.op_type, *inputs, domain=schema.domain, outputs=outputs, **values)
        return made[: len(match.outputs)]

    fusion = Fusion(name, [partial(with_named_literals, p) for p in patterns], rewrite, check)
    fusion.finder.check()
    return fusion


def _keywords(pattern: PatternFunction) -> list[str]:
    parameters = inspect.signature(pattern).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]


def _parameters(
    what: str, patterns: Sequence[PatternFunction], schema: Schema
) -> tuple[list[str], list[Attribute]]:
    """Names for the inputs, and the attributes that any of the patterns captures."""
    inputs = [
        [name for name in inspect.signature(p).parameters if name not in _keywords(p)][1:]
        for p in patterns
    ]
    if len(set(map(len, inputs))) > 1:
        raise ValueError(f"the patterns of {what} must all take the same inputs")
    names = {name for pattern in patterns for name in _keywords(pattern)}
    if unknown := sorted(names - {attribute.name for attribute in schema.attributes}):
        raise ValueError(f"{what} captures {unknown[0]!r}, but the schema has no such attribute")
    return inputs[0], [attribute for attribute in schema.attributes if attribute.name in names]


def _check_replacement(
    what: str,
    schema: Schema,
    inputs: int,
    attributes: Mapping[str, Any],
    captured: Collection[Attribute],
) -> None:
    relaxed = (replace(a, required=False) if a in captured else a for a in schema.attributes)
    schema = replace(schema, attributes=tuple(relaxed))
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


def _name_literals(nodes: Sequence[Any], literals: dict[str, Any]) -> None:
    """Turn a pattern's numbers into variables, and note what each must be.

    onnxscript's own matching of numbers is approximate, misses Constant nodes, and accepts an
    initializer that a feed can override.
    """
    for node in nodes:
        for index, operand in enumerate(node.inputs):
            if isinstance(operand, Constant):
                node.inputs[index] = Var(name := f"{operand.value!r} #{len(literals)}")
                literals[name] = operand.value


def _require_literal(match: Match, value: ir.Value, expected: float | list[float]) -> None:
    if isinstance(expected, list):
        if (found := constant(value)) is None or found.tolist() != expected:
            raise Refusal(f"{value.name!r} is not fixed at {expected}")
        return
    require_scalar(value, expected, rank_beside(match, value), "the pattern")
