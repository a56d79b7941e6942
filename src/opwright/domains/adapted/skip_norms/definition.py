"""SkipLayerNormalization and SkipSimplifiedLayerNormalization: a norm of input + skip + bias."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.norms import reference
from opwright.domains.ai_opwright.norms.cases import norm_cases
from opwright.domains.ai_opwright.norms.coverage import MERIT
from opwright.dtypes import Array
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, adapted_backends
from opwright.registry.native import tile_memory
from opwright.registry.node_types import native_dtypes
from opwright.registry.schema import Attribute, Parameter, Schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.registry.values import is_used, operand, rank_of
from opwright.rewrite.emitter import Emitter

_Input = TypeVar("_Input")
_EPSILON = float(np.float32(1e-12))
_NODES = {True: "LayerNormalization", False: "RMSNormalization"}
_SUM = 3


def _schema(centres: bool) -> Schema:
    beta = [Parameter("beta", description="added last", optional=True)] * centres
    return Schema(
        description=f"{_NODES[centres]} of input + skip + bias, along the last axis.",
        inputs=(
            Parameter("input", description="[batch, length, width] or [tokens, width]"),
            Parameter("skip", description="like the input, or one batch for all"),
            Parameter("gamma", description="the scale"),
            *beta,
            Parameter("bias", description="added first", optional=True),
        ),
        outputs=(
            Parameter("output"),
            Parameter("mean", "float32", optional=True),
            Parameter("inv_std_var", "float32", optional=True),
            Parameter("input_skip_bias_sum", optional=True),
        ),
        type_constraints={"T": native_dtypes(_NODES[centres])},
        attributes=(Attribute("epsilon", "float", _EPSILON, "added to the variance"),),
    )


def _in_our_order(centres: bool, inputs: Sequence[_Input]) -> list[_Input | None]:
    x, skip, gamma, first, second, *_ = *inputs, None, None
    beta, bias = (first, second) if centres else (None, first)
    return [x, gamma, beta, skip, bias]


def _shapes(context: ShapeContext) -> list[Shape]:
    shape = context.shape(0)
    if not shape:
        return [None] * 4
    context.require_equal(shape[-1], context.require_rank(2, 1)[0], "the width and gamma's length")
    return [shape, (*shape[:-1], 1), (*shape[:-1], 1), shape]


def _declines(node: ir.Node) -> str | None:
    if any(map(is_used, node.outputs[1:_SUM])):
        return "the kernel does not give the mean and the inverse deviation, which are read"
    if (rank_of(operand(node, 1)) or 0) > (rank_of(operand(node)) or 3):
        return "the skip has more axes than the input"
    return None


def _decompose(
    centres: bool, g: Emitter, *inputs: ir.Value | None, epsilon: float, outputs: int = 2
) -> list[ir.Value | None]:
    ordered = _in_our_order(centres, inputs)
    result, *total = g.node(
        _NODES[centres], *ordered, domain=DOMAIN, outputs=outputs, epsilon=epsilon
    )
    return [result, None, None, *total]


def _adapt(centres: bool, g: Emitter, node: ir.Node) -> list[ir.Value | None]:
    epsilon = node.attributes.get_float("epsilon", _EPSILON)
    outputs = 1 + any(map(is_used, node.outputs[_SUM:]))
    return _decompose(centres, g, *node.inputs, epsilon=epsilon, outputs=outputs)


def _moments(centres: bool, inputs: Sequence[Array], epsilon: float) -> reference.Moments:
    addends = _in_our_order(centres, inputs)[3:]
    return reference.moments(centres, inputs[0], *addends, axis=-1, epsilon=epsilon)


def _reference(centres: bool, *inputs: Array, epsilon: float = _EPSILON) -> tuple[Array, ...]:
    found = _moments(centres, inputs, epsilon)
    result = found.result(*_in_our_order(centres, inputs)[1:3])
    return result, np.broadcast_to(found.mean, found.factor.shape), found.factor, found.total


def _error_bound(centres: bool, exact: Array, *inputs: Array, epsilon: float = _EPSILON) -> Array:
    return _moments(centres, inputs, epsilon).error(exact, inputs[2], inputs[0].dtype)


for _centres, _node in _NODES.items():
    register_recent(
        "SkipLayerNormalization" if _centres else "SkipSimplifiedLayerNormalization",
        "com.microsoft",
        schema=_schema(_centres),
        shape_rule=_shapes,
        memory=tile_memory(_node),
        reference=partial(_reference, _centres),
        error_bound=partial(_error_bound, _centres),
        backends=adapted_backends(
            _node, MERIT, partial(_adapt, _centres), _declines, hosted=native_dtypes(_node)
        ),
        decomposition=partial(_decompose, _centres),
        cases=norm_cases("skip", "xxrrr" if _centres else "xxrr"),
    )
