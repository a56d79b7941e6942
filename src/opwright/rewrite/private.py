"""Every use of a private member of onnx-ir, onnxscript or ONNX Runtime's Python classes.

tests/rewrite/test_private.py says which one a new release has changed.
"""

import os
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


def bare_run(session: Any) -> Any:
    """``run`` without its checks in Python, which take longer than a small model does."""
    return getattr(session, "_sess", session).run


def adopt_session(heir: Any, session: Any, model: Any, options: Any, metadata: Any) -> None:
    """Make one ``InferenceSession`` another, but for what it remembers being given.

    Libraries read those members, Optimum among them.
    """
    vars(heir).update(vars(session))
    from_file = not isinstance(model, bytes)
    heir._model_path = os.fspath(model) if from_file else None
    heir._model_bytes = None if from_file else model
    heir._sess_options, heir._model_meta = options, metadata
