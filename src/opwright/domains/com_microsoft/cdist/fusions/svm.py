"""Support vector machines with the RBF kernel, which is exp(-gamma · a squared distance).

A linear machine of ONNX Runtime's own takes the result, so that its votes, probabilities and labels
stay just what they were.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.registry.backends import ML_DOMAIN
from opwright.registry.values import dtype_name, operand, shape_of
from opwright.rewrite.constants import last_dim
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal
from opwright.rewrite.patterns import Search, traced

MACHINES = ("SVMClassifier", "SVMRegressor")
_REPLACED = ("kernel_type", "kernel_params", "support_vectors", "n_supports", "vectors_per_class")
_VECTOR_GAIN = 8  # of a product in vector code over the operator's own scalar loops, at the least


def _trace(node: ir.Node) -> Match | None:
    is_rbf = node.domain == ML_DOMAIN and node.attributes.get_string("kernel_type") == "RBF"
    return traced([node], *node.outputs[1:]) if is_rbf else None


def _floats(node: ir.Node, name: str) -> Array:
    return np.array(node.attributes.get_floats(name, ()), "float32")


def _kernel_values(g: Emitter, node: ir.Node, count: int) -> ir.Value:
    x, vectors = operand(node), _floats(node, "support_vectors")
    rank, parameters = len(shape_of(x) or ()), _floats(node, "kernel_params")
    if count < 1 or not vectors.size or vectors.size % count or len(parameters) != 3:
        raise Refusal("its attributes do not describe a set of support vectors")
    if rank not in (1, 2):
        raise Refusal("its input is not known to be a row or a matrix")
    if isinstance(width := last_dim(x), int) and width != vectors.size // count:
        raise Refusal("its input and its support vectors differ in their number of features")
    if dtype_name(x) != "float32":
        x = g.cast(x, "float32")  # as the operator does
    if rank == 1:
        x = g.with_axes("Unsqueeze", x, [0])
    distances = g.CDist(x, g.constant(vectors.reshape(count, -1)), domain="com.microsoft")
    return g.Exp(g.Mul(distances, g.constant(-parameters[0], "float32")))


def _linear(g: Emitter, node: ir.Node, x: ir.Value, **changed: Any) -> Sequence[ir.Value]:
    kept = {name: value for name, value in node.attributes.items() if name not in _REPLACED}
    attributes = {**kept, "kernel_type": "LINEAR", "kernel_params": [0.0, 0.0, 1.0], **changed}
    return g.node(node.op_type, x, domain=ML_DOMAIN, outputs=len(node.outputs), **attributes)


def _classifier(g: Emitter, node: ir.Node) -> Sequence[ir.Value]:
    """Each pair of classes gets a score from one product, and one support vector that reads it."""
    counts = list(node.attributes.get_ints("vectors_per_class", ()))
    classes, total, given = len(counts), sum(counts), _floats(node, "coefficients")
    if classes < 2 or min(counts) < 0 or given.size != (classes - 1) * total:
        raise Refusal("its attributes do not describe a set of support vectors")
    values, count = _kernel_values(g, node, total), classes * (classes - 1) // 2
    own_work = len(node.attributes.get_floats("support_vectors", ())) + total * classes
    if count * (total + count) > _VECTOR_GAIN * own_work:
        raise Refusal(f"with {classes} classes, one product for all their pairs would be slower")

    coefficients, starts = given.reshape(classes - 1, total), np.cumsum([0, *counts])
    weights = np.zeros((total, count), "float32")
    readers = np.zeros((classes - 1, count))
    # With two classes, the operator's labels depend on whether any coefficient is negative.
    sign = -1.0 if (given < 0).any() else 1.0
    for pair, (i, j) in enumerate(itertools.combinations(range(classes), 2)):
        for own, row in ((i, j - 1), (j, i)):
            members = slice(starts[own], starts[own + 1])
            weights[members, pair] = coefficients[row, members]
        readers[j - 1, pair] = sign
    return _linear(
        g,
        node,
        g.MatMul(values, g.constant(weights)),
        support_vectors=(sign * np.eye(count)).ravel().tolist(),
        vectors_per_class=list(range(classes - 1, -1, -1)),
        coefficients=readers.ravel().tolist(),
    )


def _rewrite(g: Emitter, match: Match) -> Sequence[ir.Value]:
    node = match.nodes[0]
    if node.op_type == "SVMClassifier":
        return _classifier(g, node)
    count = node.attributes.get_int("n_supports", 0)
    if len(node.attributes.get_floats("coefficients", ())) != count:
        raise Refusal("its attributes do not describe a set of support vectors")
    return _linear(g, node, _kernel_values(g, node, count))


# On ONNX Runtime's CDist, the machine would be less accurate than it was.
FUSION = Fusion(
    "rbf_kernel", Search(MACHINES, _trace, MACHINES), _rewrite, lowering=True, explained=MACHINES
)
