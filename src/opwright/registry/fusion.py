"""A fusion is a pattern, a check that gives reasons, and a rewrite."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import pattern

from opwright.registry.emitter import Emitter


class Refusal(Exception):
    """Raised by a check: the pattern is there, but fusing it could change the model's meaning."""


@dataclass(frozen=True)
class Match:
    bindings: Mapping[str, Any]
    nodes: Sequence[ir.Node]
    """The last node comes first."""
    outputs: Sequence[ir.Value]

    def __getitem__(self, name: str) -> ir.Value:
        value: ir.Value = self.bindings[name]
        return value

    def get(self, name: str) -> ir.Value | None:
        return self.bindings.get(name)

    def node(self, op_type: str) -> ir.Node:
        return next(node for node in self.nodes if node.op_type == op_type)


def _always(match: Match) -> None:
    pass


@dataclass(frozen=True)
class Fusion:
    name: str
    patterns: Sequence[Callable[..., Any]]
    """onnxscript pattern functions. Operands of commutative operators match in either order."""
    rewrite: Callable[[Emitter, Match], ir.Value | Sequence[ir.Value]]
    check: Callable[[Match], None] = _always
    lowering: bool = False
    """Writes ai.opwright nodes, so it runs only for a Session or ``optimize``."""

    @cached_property
    def variants(self) -> list[tuple[str, pattern.Pattern]]:
        """Each pattern in each operand order, with the operator that it ends in."""
        return [
            (variant.output_node.op_type, pattern.Pattern(variant))
            for function in self.patterns
            for variant in pattern.Pattern(function)._target_pattern.commute()
        ]
