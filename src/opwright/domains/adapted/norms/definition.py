"""LayerNormalization and RMSNormalization."""

from functools import partial

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.norms.cases import norm_cases
from opwright.domains.ai_opwright.norms.coverage import MERIT, NORMS, why_not_a_row
from opwright.domains.ai_opwright.norms.decomposition import emit_norm, normalised_axes
from opwright.domains.ai_opwright.norms.reference import error_bound, moments
from opwright.dtypes import Array
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, adapted_backends
from opwright.registry.native import tile_memory
from opwright.registry.node_types import native_dtypes
from opwright.registry.values import dtype_name, is_used, name_of_type, operand
from opwright.rewrite.emitter import Emitter

_EPSILON = float(np.float32(1e-5))


def _declines(node: ir.Node) -> str | None:
    if any(map(is_used, node.outputs[1:])):
        return "the kernel does not give the mean and the inverse deviation, which are read"
    axis = node.attributes.get_int("axis", -1)
    reasons = (why_not_a_row(v, operand(node), axis) for v in filter(None, node.inputs[1:]))
    return next(filter(None, reasons), None)


def _adapt(g: Emitter, node: ir.Node) -> list[ir.Value]:
    axis, epsilon = (
        node.attributes.get_int("axis", -1),
        node.attributes.get_float("epsilon", _EPSILON),
    )
    return [*g.node(node.op_type, *node.inputs, domain=DOMAIN, axis=axis, epsilon=epsilon)]


def _reference(
    centres: bool,
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    found = moments(centres, x, axis=axis, epsilon=epsilon)
    return found.result(scale, bias), *((found.mean, found.factor) if centres else ())


def _decompose(
    centres: bool,
    g: Emitter,
    x: ir.Value,
    scale: ir.Value,
    bias: ir.Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = _EPSILON,
    stash_type: int = 1,
) -> list[ir.Value]:
    dtype = dtype_name(scale) or "float32"
    wide = "float64" if "float64" in (dtype, dtype_name(x)) else "float32"
    z, factor, shift = g.cast(x, wide), g.cast(scale, wide), bias and g.cast(bias, wide)
    result, mean, root = emit_norm(g, centres, z, factor, shift, normalised_axes(x, axis), epsilon)
    stash = name_of_type(ir.DataType(stash_type)) or wide
    statistics = [g.cast(mean, stash), g.cast(g.Reciprocal(root), stash)] if mean else []
    return [g.cast(result, dtype), *statistics]


for _op_type, _centres in NORMS.items():
    register_recent(
        _op_type,
        since=1 if _centres else 23,  # ONNX Runtime had LayerNormalization before the standard did
        memory=tile_memory(_op_type),
        reference=partial(_reference, _centres),
        error_bound=partial(error_bound, _centres),
        backends=adapted_backends(
            _op_type, MERIT, _adapt, _declines, hosted=native_dtypes(_op_type)
        ),
        decomposition=partial(_decompose, _centres),
        cases=norm_cases("standard", "xrr" if _centres else "xr"),
    )
