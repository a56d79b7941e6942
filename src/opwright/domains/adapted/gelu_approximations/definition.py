"""FastGelu, which is the tanh form, and QuickGelu, which is x * sigmoid(alpha * x)."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.activation.reference import error_bound, reference
from opwright.dtypes import Array
from opwright.extending.register import register_recent
from opwright.registry.backends import DOMAIN, adapted_backends
from opwright.registry.cases import Case, normal
from opwright.registry.native import tile_memory
from opwright.registry.node_types import native_dtypes
from opwright.registry.schema import Attribute, Parameter, Schema
from opwright.registry.values import attribute_values
from opwright.rewrite.emitter import Emitter

_DTYPES = native_dtypes("Activate")
_ALPHA = float(np.float32(1.702))


def _fast(g: Emitter, *inputs: ir.Value | None) -> ir.Value:
    return g.Activate(*inputs, domain=DOMAIN, activation="gelu_tanh")


def _quick(g: Emitter, x: ir.Value | None, alpha: float = _ALPHA) -> ir.Value:
    return g.Activate(x, domain=DOMAIN, activation="silu", slope=alpha)


def _quick_reference(x: Array, alpha: float = _ALPHA) -> Array:
    return reference(x, activation="silu", slope=alpha)


def _quick_error_bound(exact: Array, x: Array, alpha: float = _ALPHA) -> Array:
    return error_bound(exact, x, activation="silu", slope=alpha)


def _cases(prefix: str, inputs: int) -> Iterator[Case]:
    for dtype in _DTYPES:
        for rows, width in ((3, 37), (128, 3072)):
            yield Case(
                f"{prefix}-{rows}x{width}",
                "TEST" if rows < 100 else "BENCHMARK",
                dtype,
                normal(dtype, *[(rows, width), (width,)][:inputs]),
                rowwise=True,
                gated=dtype == "float32",
            )


register_recent(
    "FastGelu",
    "com.microsoft",
    schema=Schema(
        description="The tanh form of GELU, of X + bias.",
        inputs=(Parameter("X"), Parameter("bias", "T", "as long as X's last axis", optional=True)),
        outputs=(Parameter("Y"),),
        type_constraints={"T": _DTYPES},
    ),
    shape_rule=lambda context: context.shape(0),
    memory=tile_memory("Activate"),
    reference=partial(reference, activation="gelu_tanh"),
    error_bound=partial(error_bound, activation="gelu_tanh"),
    backends=adapted_backends("Activate", "one pass", lambda g, node: [_fast(g, *node.inputs)]),
    decomposition=_fast,
    cases=partial(_cases, "fast", 2),
)
register_recent(
    "QuickGelu",
    "com.microsoft",
    schema=Schema(
        description="X * sigmoid(alpha * X). With an alpha of 1 it is SiLU.",
        inputs=(Parameter("X"),),
        outputs=(Parameter("Y"),),
        type_constraints={"T": _DTYPES},
        attributes=(Attribute("alpha", "float", _ALPHA),),
    ),
    shape_rule=lambda context: context.shape(0),
    memory=tile_memory("Activate"),
    reference=_quick_reference,
    error_bound=_quick_error_bound,
    backends=adapted_backends(
        "Activate",
        "one pass",
        lambda g, node: [_quick(g, node.inputs[0], **attribute_values(node))],
    ),
    decomposition=_quick,
    cases=partial(_cases, "quick", 1),
)
