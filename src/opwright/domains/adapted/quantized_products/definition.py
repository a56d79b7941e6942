"""MatMulInteger, and ONNX Runtime's two fused forms of it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import onnx_ir as ir

from opwright.domains.ai_opwright.quantized import coverage, reference
from opwright.domains.ai_opwright.quantized.cases import product_cases
from opwright.dtypes import Array
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, adapted_backends
from opwright.registry.native import native_memory, tile_memory
from opwright.registry.schema import Parameter, Schema
from opwright.registry.values import dtype_name, shape_of
from opwright.rewrite.constants import last_dim
from opwright.rewrite.emitter import Emitter

_CODES = ("int8", "uint8")
_OURS = ("A", "B", "a_zero_point", "b_zero_point", "a_scale", "b_scale", "bias")
_WEIGHTS, _BIAS = Parameter("B", "W", "a matrix"), Parameter("bias", optional=True)
_B_SCALE = Parameter("b_scale", "T", "one number, or one for each column")
_B_ZERO = Parameter("b_zero_point", "W", optional=True)
_SCHEMAS = {
    "DynamicQuantizeMatMul": Schema(
        description="DynamicQuantizeLinear of A, times the dequantised B, plus the bias.",
        inputs=(Parameter("A"), _WEIGHTS, _B_SCALE, _B_ZERO, _BIAS),
        outputs=(Parameter("Y"),),
        type_constraints={"T": ("float32",), "W": _CODES},
    ),
    "MatMulIntegerToFloat": Schema(
        description="MatMulInteger times both scales, plus the bias.",
        inputs=(
            Parameter("A", "U"),
            _WEIGHTS,
            Parameter("a_scale"),
            _B_SCALE,
            Parameter("a_zero_point", "U", optional=True),
            _B_ZERO,
            _BIAS,
        ),
        outputs=(Parameter("Y"),),
        type_constraints={"T": ("float32", "float16"), "U": _CODES, "W": _CODES},
    ),
}


def _in_our_order(schema: Schema, inputs: Sequence[Any]) -> list[Any]:
    given = {parameter.name: x for parameter, x in zip(schema.inputs, inputs, strict=False)}
    return [given.get(name) for name in _OURS]


def _declines(schema: Schema, node: ir.Node) -> str | None:
    _, b, a_zero, b_zero, a_scale, b_scale, bias = _in_our_order(schema, node.inputs)
    if dtype_name(b_scale) != "float32":
        return "its scales are not float32"
    if bias and shape_of(bias) != (last_dim(b),):
        return "its bias is not known to have one number for each column"
    return coverage.objection(b, [a_zero, a_scale], b_zero, b_scale)


def _decompose(schema: Schema, g: Emitter, *inputs: ir.Value | None) -> ir.Value:
    return g.QuantizedMatMul(*_in_our_order(schema, inputs), domain=DOMAIN)


def _adapt(schema: Schema, g: Emitter, node: ir.Node) -> list[ir.Value]:
    return [_decompose(schema, g, *node.inputs)]


def _reference(schema: Schema, *inputs: Array) -> Array:
    return reference.reference(*_in_our_order(schema, inputs))


def _error_bound(schema: Schema, exact: Array, *inputs: Array) -> Array:
    return reference.error_bound(exact, *_in_our_order(schema, inputs))


for (_op_type, _schema), _cases in zip(
    _SCHEMAS.items(), (("dynamic", "xbs_c"), ("to-float", "abtsz_c")), strict=True
):
    register_recent(
        _op_type,
        "com.microsoft",
        schema=_schema,
        shape_rule=coverage.product_shape,
        memory=tile_memory("QuantizedMatMul"),
        reference=partial(_reference, _schema),
        error_bound=partial(_error_bound, _schema),
        backends=adapted_backends(
            "QuantizedMatMul",
            coverage.MERIT,
            partial(_adapt, _schema),
            partial(_declines, _schema),
            hosted=("float32", *_CODES),
        ),
        decomposition=partial(_decompose, _schema),
        cases=partial(product_cases, *_cases),
    )
register_recent(
    "MatMulInteger",
    since=10,
    memory=native_memory("MatMulInteger"),
    reference=reference.sums,
    backends=coverage.backends("MatMulInteger"),
    cases=partial(product_cases, "integer", "abz", large=True),
)
