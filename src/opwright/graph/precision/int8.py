"""Quantises a float model's weights as it loads. Each run then takes a range for each row."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from opwright.dtypes import HALF_TYPES, Array
from opwright.graph import edit, shapes
from opwright.graph.route import choose
from opwright.registry.backends import DOMAIN
from opwright.registry.options import Options
from opwright.registry.values import (
    all_nodes,
    attribute_values,
    dtype_name,
    input_of,
    is_kept_exact,
    operand,
    shape_of,
)
from opwright.rewrite.constants import constant, constant_tensor, is_fixed
from opwright.rewrite.emitter import Emitter

_FLOATS = ("float32", *HALF_TYPES)
_FEWEST_COLUMNS = 8  # a classifier's last layer would lose accuracy, and gain nothing
_SMALLEST_TABLE = 1 << 20
_ELEMENTS_AT_ONCE = 1 << 18


class _Quantised(NamedTuple):
    codes: ir.Value
    scales: Array


class _Left(Exception):
    """With what is special about the node."""


def take_ranges_by_row(model: ir.Model) -> list[str]:
    """In a model that is quantised already. Returns the notes."""
    products = [node for node in quantising_products(model) if not is_kept_exact(node)]
    for node in products:
        node.attributes["ranges"] = ir.AttrString("ranges", "row")
    note = f"precision='int8' takes a range for each row in {len(products)} quantised products."
    return [note] if products else []


def quantising_products(model: ir.Model) -> list[ir.Node]:
    """Those that take one range for all of their input."""
    return [
        node
        for node in all_nodes(model.graph)
        if node.op_identifier() == (DOMAIN, "QuantizedMatMul", "")
        and dtype_name(node.inputs[0]) == "float32"
        and node.attributes.get_string("ranges") != "row"
    ]


def quantise_weights(model: ir.Model, options: Options) -> list[str]:
    """Those of products, by column, and of large embedding tables, by row. Returns the notes."""
    quantiser, done, left = _Quantiser(model, options), Counter[str](), Counter[str]()
    for node in list(all_nodes(model.graph)):
        is_table = node.op_identifier() == ("", "Gather", "")
        if not is_table and (
            node.domain not in ("", DOMAIN) or node.op_type not in ("Gemm", "MatMul")
        ):
            continue
        weights = operand(node, 0 if is_table else 1)
        tensor = constant_tensor(weights)
        if tensor is None or len(tensor.shape) != 2 or dtype_name(weights) not in _FLOATS:
            continue
        if is_table and (tensor.nbytes < _SMALLEST_TABLE or node.attributes.get_int("axis")):
            continue
        try:
            quantiser.rewrite(node, is_table)
            done["embedding tables" if is_table else "products"] += 1
        except _Left as reason:
            left[str(reason)] += 1
    what = " and ".join(f"{count} {kind}" for kind, count in done.items()) or "nothing"
    kept = "".join(f"; it leaves {count} where {reason}" for reason, count in left.items())
    return [f"precision='int8' quantises {what}{kept}."]


class _Quantiser:
    def __init__(self, model: ir.Model, options: Options) -> None:
        self._model, self._options = model, options
        self._known: dict[tuple[ir.Value, int, bool], _Quantised] = {}

    def rewrite(self, node: ir.Node, is_table: bool) -> None:
        if is_kept_exact(node):
            raise _Left("keep_exact says so")
        if all(map(is_fixed, node.inputs)):
            raise _Left("the inputs are constant")
        if choose(self._model, node, self._options).is_users:
            raise _Left("a backend of yours runs it")
        opset = edit.new_emitter(self._model).opset
        g = Emitter(opset, shapes.annotating(opset))
        try:
            result = self._look_up(g, node) if is_table else self._multiply(g, node)
        except _Left:
            made = [value for new in g.nodes for value in filter(None, new.inputs)]
            edit.discard(g.nodes)
            for value in made:
                edit.release(value)
            raise
        edit.replace_node(
            self._model, node, g, [g.nominal_cast(result, dtype_name(node.outputs[0]) or "float32")]
        )

    def _look_up(self, g: Emitter, node: ir.Node) -> ir.Value:
        codes, scales = self._quantised(operand(node), 1, False)
        rows = operand(node, 1)
        return g.Mul(
            g.cast(g.Gather(codes, rows), "float32"), g.Gather(g.constant(scales[:, None]), rows)
        )

    def _multiply(self, g: Emitter, node: ir.Node) -> ir.Value:
        given = attribute_values(node)
        turned, weights = bool(given.get("transB")), operand(node, 1)
        columns: Any = (shape_of(weights) or ())[not turned]
        if columns < _FEWEST_COLUMNS:
            raise _Left(f"there are fewer than {_FEWEST_COLUMNS} columns")
        if given.get("transA"):
            raise _Left("the input is transposed")
        # A C that becomes the residual must still be added.
        kept = ("activation", "slope", *["gated"] * bool(input_of(node, 3)))
        epilogue = {name: given[name] for name in kept if name in given}
        bias, residual = _addends(g, node, columns)
        codes, scales = self._quantised(weights, int(turned), turned)
        scale = g.constant(scales * given.get("alpha", 1.0), "float32")
        a = g.cast(operand(node), "float32")
        result = g.QuantizedMatMul(
            a,
            codes,
            None,
            None,
            None,
            scale,
            bias,
            residual,
            domain=DOMAIN,
            ranges="row",
            **epilogue,
        )
        if not (choice := choose(self._model, g.nodes[-1], self._options, node.graph)).is_ours:
            raise _Left(choice.reason)
        return result

    def _quantised(self, weights: ir.Value, axis: int, turned: bool) -> _Quantised:
        """With one scale for all along the axis."""
        key, tensor = (weights, axis, turned), constant_tensor(weights)
        if key in self._known and self._known[key].codes.is_initializer():
            return self._known[key]
        assert tensor is not None and weights.graph is not None
        array = tensor.numpy()
        with np.errstate(invalid="ignore"):
            largest = np.maximum(array.max(axis, initial=0), -array.min(axis, initial=0)).astype(
                "float32"
            )
        if not np.isfinite(largest).all():
            raise _Left("a weight is not finite")
        scales = np.maximum(largest / 127, np.float32(2.0**-126))
        codes, step = (
            np.empty(array.shape, "int8"),
            max(1, _ELEMENTS_AT_ONCE // max(1, array.shape[1])),
        )
        for at in range(0, len(array), step):
            rows = slice(at, at + step)
            codes[rows] = np.rint(
                array[rows].astype("float32", copy=False) / (scales[rows, None] if axis else scales)
            )
        stored = ir.Tensor(np.ascontiguousarray(codes.T) if turned else codes)
        self._known[key] = _Quantised(
            edit.new_constant(weights.graph, stored, f"{weights.name}/i8"), scales
        )
        return self._known[key]


def _addends(g: Emitter, node: ir.Node, columns: int) -> tuple[ir.Value | None, ir.Value | None]:
    """The bias and the residual."""
    c, residual = (
        value and g.cast(value, "float32") for value in (input_of(node, 2), input_of(node, 3))
    )
    beta, shape = node.attributes.get_float("beta", 1.0), shape_of(c)
    if c is None or beta == 0:
        return None, residual
    if shape is not None and set(shape[:-1]) <= {1} and shape[-1:] in ((), (1,), (columns,)):
        if (fixed := constant(node.inputs[2])) is not None:
            return g.constant(
                np.broadcast_to(fixed.ravel().astype("float32") * beta, columns)
            ), residual
        if beta == 1 and shape[-1:] == (columns,):
            return c, residual
    whole = shape is not None and None not in shape and shape == shape_of(node.outputs[0])
    if whole and beta == 1 and not residual and not node.attributes.get_string("activation"):
        return None, c
    raise _Left("what is added is neither a bias nor a residual")
