"""Reads a tree of Add, Sub, Mul, Div and Pow with fixed scalars as a polynomial."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import onnx_ir as ir

from opwright.dtypes import epsilon
from opwright.registry.values import made_by, operand, rank_of
from opwright.rewrite.constants import scalar

Polynomial: TypeAlias = Mapping[tuple[int, ...], float]
"""Each term's coefficient, by the variables' powers."""

ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow")
_DEEPEST, _HIGHEST_POWER = 6, 3


def read_polynomial(
    value: ir.Value, variables: Sequence[ir.Value], nodes: list[ir.Node], depth: int = _DEEPEST
) -> Polynomial | None:
    """None if it is no such tree, or a constant could raise the rank. Collects its nodes."""
    constant_term = (0,) * len(variables)
    if value in variables:
        return {tuple(int(value is variable) for variable in variables): 1.0}
    if (number := scalar(value)) is not None:
        fits = (rank_of(value) or 0) <= (rank_of(variables[0]) or 0)
        return {constant_term: number} if fits else None
    if depth == 0 or (node := made_by(value, *ARITHMETIC)) is None:
        return None
    nodes.append(node)
    first = read_polynomial(operand(node), variables, nodes, depth - 1)
    second = first and read_polynomial(operand(node, 1), variables, nodes, depth - 1)
    if not first or not second:
        return None
    if node.op_type in ("Add", "Sub"):
        sign = 1 if node.op_type == "Add" else -1
        return {t: first.get(t, 0) + sign * second.get(t, 0) for t in {*first, *second}}
    if node.op_type == "Mul":
        return _times(first, second)
    if set(second) != {constant_term} or not (number := second[constant_term]):
        return None
    if node.op_type == "Div":
        return _times(first, {constant_term: 1 / number})
    if number not in range(1, _HIGHEST_POWER + 1):
        return None
    power = first
    for _ in range(int(number) - 1):
        power = _times(power, first)
    return power


def _times(first: Polynomial, second: Polynomial) -> Polynomial:
    product: defaultdict[tuple[int, ...], float] = defaultdict(float)
    for powers, a in first.items():
        for others, b in second.items():
            product[tuple(map(sum, zip(powers, others, strict=True)))] += a * b
    return product


def is_close(found: Polynomial, expected: Polynomial, dtype: str) -> bool:
    """As close as a product of two constants, each rounded to the type, can come."""
    return set(found) == set(expected) and all(
        abs(found[term] - value) <= 1.5 * epsilon(dtype) * abs(value)
        for term, value in expected.items()
    )
