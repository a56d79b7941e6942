"""Keeps ONNX Runtime's optimiser from rewrites that would break a graph, or slow it.

Each is stopped where it would happen, by a Reshape that copies nothing, so that a saved model is
safe too.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from opwright.graph import edit
from opwright.registry.values import all_nodes, dtype_name, made_by, rank_of, shape_of
from opwright.rewrite.constants import constant, scalar

_Edge: TypeAlias = tuple[ir.Node, int]
"""A node's input."""

_NORMS = ("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
TRIGGERS = (
    *({"Add", norm} for norm in _NORMS),
    {"Sqrt", "Div"},
    {"Div", "Mul"},
    {"Transpose", "MatMul"},
)
"""A model is safe unless it has all the operators of one of these."""


def _skip_norm(norm: ir.Node) -> Iterator[_Edge]:
    """Add and a norm become a skip norm, which ignores the axis and is several times slower."""
    if made_by(norm.inputs[0], "Add"):
        yield norm, 0


def _mean_among(node: ir.Node | None) -> ir.Node | None:
    means = (made_by(value, "ReduceMean") for value in (node.inputs if node else ()))
    return next(filter(None, means), None)


def _has_a_wider_constant(node: ir.Node | None) -> bool:
    """One of a single element, that raises the result's rank."""
    inputs = node.inputs if node else ()
    ranks = {scalar(value) is None: rank_of(value) for value in inputs}
    return (ranks.get(False) or 0) > (ranks.get(True) or 0)


def _spelled_norm(root: ir.Node) -> Iterator[_Edge]:
    """Whatever has a norm's operators becomes one, with its Casts dropped and its types mixed.

    One that is right may do so, but must then not become a skip norm.
    """
    variance = _mean_among(made_by(root.inputs[0], "Add"))
    square = made_by(variance.inputs[0], "Pow", "Mul") if variance else None
    if variance is None or square is None:
        return
    cast = made_by(square.inputs[0], "Cast")
    centring = made_by((cast or square).inputs[0], "Sub")
    mean = _mean_among(centring)
    divisions = [node for node in root.outputs[0].consumers() if node.op_type == "Div"]
    as_it_seems = [
        *(node.attributes.get_int("keepdims", 1) for node in (variance, mean) if node),
        *(node.inputs[1] is root.outputs[0] for node in divisions),
        square.op_type == "Mul" or scalar(square.inputs[1]) == 2,
        not any(map(_has_a_wider_constant, (square, made_by(root.inputs[0], "Add")))),
    ]
    if centring and mean:
        after = [reader.op_type for node in divisions for reader in node.outputs[0].consumers()]
        as_it_seems += [not cast, "Cast" not in after, centring.inputs[1] is mean.outputs[0]]
    if not all(as_it_seems):
        yield root, 0
    elif mean and (source := mean.inputs[0]) and made_by(source, "Cast", "Add"):
        yield from (use for use in source.uses() if use.node in (mean, centring))


def _reciprocal(division: ir.Node) -> Iterator[_Edge]:
    """(1 / x) * y becomes y / x, for integers too, and without the rank of the 1."""
    one = constant(division.inputs[0], largest=1)
    if one is None or not (one == 1).all():
        return
    if one.ndim > len(shape_of(division.inputs[1]) or ()) or "int" in (
        dtype_name(division.outputs[0]) or ""
    ):
        yield from (use for use in division.outputs[0].uses() if use.node.op_type == "Mul")


def _transposed_by_vector(product: ir.Node) -> Iterator[_Edge]:
    """A Transpose moves into the product, whose kernel then ignores it beside a vector."""
    if any(len(shape_of(value) or ()) == 1 for value in product.inputs):
        yield from ((product, i) for i, v in enumerate(product.inputs) if made_by(v, "Transpose"))


_FINDERS: dict[str, Callable[[ir.Node], Iterator[_Edge]]] = {
    **dict.fromkeys(_NORMS, _skip_norm),
    "Div": _reciprocal,
    "MatMul": _transposed_by_vector,
    "Sqrt": _spelled_norm,
}


def defuse(model: ir.Model) -> bool:
    """Returns whether there was anything to prevent."""
    barriers: dict[ir.Value, ir.Value] = {}
    for node in list(all_nodes(model.graph)):
        if node.domain or node.op_type not in _FINDERS or not (node.inputs and node.outputs):
            continue
        if len(node.inputs) < 2 and node.op_type != "Sqrt":
            continue
        for reader, index in list(_FINDERS[node.op_type](node)):
            value = reader.inputs[index]
            assert value is not None
            if value not in barriers:
                barriers[value] = _barrier(value)
            reader.replace_input_with(index, barriers[value])
    return bool(barriers)


def _barrier(value: ir.Value) -> ir.Value:
    producer, name = value.producer(), f"{value.name}/kept"
    assert producer is not None and producer.graph is not None
    result = ir.Value(name=name, type=value.type, shape=value.shape)
    if producer.op_type == "Transpose":  # it would take a Reshape in, so this one is a copy
        nodes = [ir.node("Concat", [value], {"axis": 0}, outputs=[result], name=name)]
    elif rank := len(shape_of(value) or ()):
        same = ir.tensor(np.zeros(rank, "int64"))
        target = edit.new_constant(producer.graph, same, f"{name}/target")
        nodes = [ir.node("Reshape", [value, target], outputs=[result], name=name)]
    else:
        shape = ir.node("Shape", [value], outputs=[ir.Value(name=f"{name}/shape")])
        nodes = [shape, ir.node("Reshape", [value, *shape.outputs], outputs=[result], name=name)]
    producer.graph.insert_after(producer, nodes)
    return result
