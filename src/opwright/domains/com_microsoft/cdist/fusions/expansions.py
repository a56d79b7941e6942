"""Squared distances as |a|² - 2ab + |b|², which cancels to noise far from the origin."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir
from onnxscript.rewriter.pattern import Var

from opwright.domains.com_microsoft.cdist.fusions.emit import (
    emit_cdist,
    require_matrix,
    stored,
    stored_matrix,
)
from opwright.domains.com_microsoft.cdist.fusions.sums import (
    check_feature_sum,
    check_widening,
    reduction,
    squares,
)
from opwright.domains.com_microsoft.cdist.fusions.tails import swaps_axes
from opwright.dtypes import Array, epsilon
from opwright.registry.values import dtype_name, shape_text
from opwright.rewrite.constants import constant, last_dim, scalar
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Refusal, require_scalar

_SQUARED = {"metric": "sqeuclidean"}
_NORM_SPELLINGS = ("ReduceSumSquare", "Mul", "Pow", "Mul, widened", "Pow, widened")
# Of the size of the points, not of the distances.
_CHEAP = ("Pow", "Mul", "Cast", "ReduceSum", "ReduceSumSquare", "Concat", "Transpose")


def _norms(op: Any, spelling: str, name: str) -> Any:
    x, total = Var(name), f"{name}_norms"
    if spelling == "ReduceSumSquare":
        return reduction(op, spelling, x, total)
    terms = op.Pow(x, Var(f"{name}_power")) if spelling.startswith("Pow") else squares(op, x)
    if not spelling.endswith("widened"):
        return reduction(op, "ReduceSum", terms, total)
    wide = op.Cast(terms, _outputs=[f"{name}_wide"])
    return op.Cast(reduction(op, "ReduceSum", wide, total), _outputs=[f"{name}_narrow"])


def _check_norms(match: Match, name: str) -> None:
    check_feature_sum(match.producer(f"{name}_norms"), 2, keepdims=True)
    if (power := match.get(f"{name}_power")) is not None:
        require_scalar(power, 2, 2, "a square")
    if match.get(f"{name}_wide") is not None:
        check_widening(match.producer(f"{name}_wide"))


def _checked_centres(g: Emitter, centres: Array, norms: Array, like: ir.Value) -> ir.Value:
    """The centres as a constant, once the stored norms prove to be theirs."""
    dtype = dtype_name(like) or ""
    if "float" not in dtype:
        raise Refusal(f"CDist takes floating-point tensors, not {dtype}")
    result = g.constant(np.ascontiguousarray(centres), dtype)
    with np.errstate(all="ignore"):
        exact = np.square(centres.astype(dtype), dtype="float64").sum(axis=1)
        # The centres and norms were rounded to their type; the sum was in float32 or better.
        slack = 2 * epsilon(dtype) + centres.shape[1] * min(epsilon(dtype), epsilon("float32")) / 2
        wrong = ~(np.abs(norms.astype("float64") - exact) <= slack * exact) | np.isinf(exact)
    if wrong.any():
        row = int(wrong.argmax())
        raise Refusal(
            f"the stored norms are not those of the centres: centre {row} has "
            f"{exact[row]:.9g}, but {float(norms[row]):.9g} is stored"
        )
    return result


def _kmeans(product: str, op: Any) -> Any:
    x, weights, norms = Var("x"), Var("weights"), _norms(op, "ReduceSumSquare", "x")
    if product == "MatMul":
        dots = op.MatMul(x, weights)
    elif product == "Gemm":
        dots = op.Gemm(x, weights, Var("zero", can_match_none=True))
    else:
        dots = op.Gemm(x, weights, op.Mul(norms, Var("zero")))
    return op.Add(Var("stored_norms"), op.Add(norms, dots))


def _from_kmeans(g: Emitter, match: Match) -> ir.Value:
    product = match.node("Gemm", "MatMul")
    _check_norms(match, "x")
    if product.op_type == "MatMul":
        require_matrix(match["x"])
    if product.attributes.get_int("transA", 0):
        raise Refusal("the Gemm transposes the queries")
    if (zero := match.get("zero")) is not None:
        require_scalar(zero, 0, 2, "the expansion of a squared distance")
    weights = stored_matrix(match["weights"]).astype("float64")
    centres = weights if product.attributes.get_int("transB", 0) else weights.T
    centres = centres * (product.attributes.get_float("alpha", 1.0) / -2)
    norms = stored(match["stored_norms"])
    if norms.shape not in ((len(centres),), (1, len(centres))):
        shape = shape_text(match["stored_norms"])
        raise Refusal(f"the stored norms have shape {shape}, which is not one for each centre")
    points = _checked_centres(g, centres, norms.ravel(), match["weights"])
    return emit_cdist(g, match["x"], points, match.outputs[0], _SQUARED, broadcasts=False)


def _torch(spelling: str, folded: str, op: Any) -> Any:
    """One product of [-2a, |a|², 1] and [b, 1, |b|²]. Exporters fold a side that is constant."""
    if folded == "left":
        left = Var("a_stored")
    else:
        scaled = Var("scaled") if folded == "scaled left" else op.Mul(Var("a"), Var("scale"))
        left = op.Concat(scaled, _norms(op, spelling, "a"), Var("a_ones"))
    if folded == "transposed right":
        return op.MatMul(left, Var("b_stored"))
    if folded == "right":
        right = Var("b_stored")
    else:
        right = op.Concat(Var("b"), Var("b_ones"), _norms(op, spelling, "b"))
    return op.MatMul(left, op.Transpose(right))


def _is_shape_of(shape: ir.Value | None, value: ir.Value) -> bool:
    node = None if shape is None else shape.producer()
    if node is None or node.op_identifier() != ("", "Shape", "") or node.inputs[0] is not value:
        return False
    return node.attributes.get_int("start", 0) == 0 and "end" not in node.attributes


def _is_column_of_ones(value: ir.Value, norms: ir.Value) -> bool:
    if (array := constant(value)) is not None:
        return array.shape[1:] == (1,) and bool((array == 1).all())
    node = value.producer()
    if node is None or node.domain or node.op_type not in ("ConstantOfShape", "Expand"):
        return False
    if last_dim(value) != 1 and not _is_shape_of(node.inputs[-1], norms):
        return False
    if node.op_type == "ConstantOfShape":
        fill = node.attributes.get_tensor("value")
        return fill is not None and bool(fill.numpy().item() == 1)
    return scalar(node.inputs[0]) == 1


def _computed_side(match: Match, name: str) -> ir.Value:
    require_matrix(match[name])
    _check_norms(match, name)
    ones, norms = match[f"{name}_ones"], match.get(f"{name}_narrow") or match[f"{name}_norms"]
    if not _is_column_of_ones(ones, norms):
        raise Refusal(f"{ones.name!r} is not provably a column of ones")
    return match[name]


def _check_scale(match: Match) -> None:
    if (scale := match.get("scale")) is not None:
        require_scalar(scale, -2, 2, "the expansion of a squared distance")
    scaled = match.get("scaled")
    if scaled is not None and not np.array_equal(stored(scaled), -2 * stored(match["a"])):
        raise Refusal(f"{scaled.name!r} is not -2 times the points whose norms stand beside it")


def _stored_side(g: Emitter, match: Match, name: str) -> ir.Value:
    value = match[f"{name}_stored"]
    rows = stored_matrix(value).astype("float64")
    if not match.has("Transpose"):
        rows = rows.T
    ones, norms, scale = (-1, -2, -2) if name == "a" else (-2, -1, 1)
    if rows.shape[1] < 3 or (rows[:, ones] != 1).any():
        raise Refusal(f"{value.name!r} does not hold points beside their norms and ones")
    return _checked_centres(g, rows[:, :-2] / scale, rows[:, norms], value)


def _from_torch(g: Emitter, match: Match) -> ir.Value:
    _check_scale(match)
    a, b = (
        _stored_side(g, match, name) if match.get(name) is None else _computed_side(match, name)
        for name in "ab"
    )
    for node in match.nodes:
        if node.op_type == "Concat" and node.attributes.get_int("axis") not in (1, -1):
            raise Refusal(f"{node.name!r} does not join columns")
        if node.op_type == "Transpose" and not swaps_axes(node):
            raise Refusal(f"{node.name!r} does not swap rows and columns")
    return emit_cdist(g, a, b, match.outputs[0], _SQUARED, broadcasts=False)


FUSIONS = (
    Fusion(
        "kmeans_distance",
        [partial(_kmeans, product) for product in ("Gemm of zeroed norms", "Gemm", "MatMul")],
        _from_kmeans,
        shareable=_CHEAP,
    ),
    Fusion(
        "matmul_distance",
        [
            partial(_torch, spelling, folded)
            for folded in ("neither", "scaled left", "left", "right", "transposed right")
            for spelling in _NORM_SPELLINGS
        ],
        _from_torch,
        shareable=_CHEAP,
        cancels=True,
    ),
)
