"""Every use of a private member of onnx-ir, onnxscript or ONNX Runtime's Python classes.

tests/rewrite/test_private.py says which one a new release has changed.
"""

from collections.abc import Callable, Collection
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter.pattern import Pattern


def readers(value: ir.Value) -> Collection[tuple[ir.Node, int]]:
    """``uses()`` copies the list, which is quadratic for a constant that every layer reads."""
    return value._uses


def unlink(node: ir.Node) -> None:
    """``Graph.remove`` walks all the graph's outputs for each node."""
    assert node.graph is not None
    node.graph._nodes.remove(node)
    node.graph = None


def graph_pattern(function: Callable[..., Any]) -> Any:
    """A ``Pattern`` shows neither its nodes nor its variants with the operands swapped."""
    return Pattern(function)._target_pattern


def forget_model_bytes(session: Any) -> None:
    """An ``InferenceSession`` keeps them only to change providers."""
    session._model_bytes = None
