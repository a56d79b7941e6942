"""What ``precision=`` changes in a graph."""

import difflib
from collections.abc import Collection

import onnx_ir as ir

from opwright.registry.values import all_nodes, mark_exact


def keep_exact(model: ir.Model, names: Collection[str]) -> None:
    nodes = [node for node in all_nodes(model.graph) if node.name in names]
    if unknown := sorted(set(names) - {node.name for node in nodes}):
        known = [node.name for node in all_nodes(model.graph) if node.name]
        close = "".join(
            f"; did you mean {name!r}?" for name in difflib.get_close_matches(unknown[0], known, 1)
        )
        raise ValueError(f"keep_exact names {unknown[0]!r}, but the model has no such node{close}")
    for node in nodes:
        mark_exact(node)
