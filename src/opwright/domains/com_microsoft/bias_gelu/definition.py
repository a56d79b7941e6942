import onnx_ir as ir

from opwright.domains.com_microsoft.bias_gelu.cases import cases
from opwright.domains.com_microsoft.bias_gelu.fusions import FUSIONS
from opwright.domains.com_microsoft.bias_gelu.reference import error_bound, reference
from opwright.domains.standard.gelu.gradient import gelu_slope
from opwright.domains.standard.gelu.spellings import emit_gelu
from opwright.extending.register import register_operator
from opwright.registry.backends import OnnxRuntimeBackend, native_everywhere
from opwright.registry.native import native_memory, native_schema
from opwright.registry.shape_rule import Shape, ShapeContext
from opwright.rewrite.backward import Backward
from opwright.rewrite.emitter import Emitter

SCHEMA = native_schema("BiasGelu", "The exact (erf) GELU of A + B. The bias does not broadcast.")


def _shape_rule(context: ShapeContext) -> Shape:
    shape, (length,) = context.shape(0), context.require_rank(1, 1)
    if shape is None:
        return None
    if not shape:
        raise ValueError("input 0 must have rank 1 or more, but is a scalar")
    width = context.require_equal(shape[-1], length, "the last dimension and the bias's length")
    return *shape[:-1], width


def _decompose(g: Emitter, x: ir.Value, bias: ir.Value) -> ir.Value:
    return emit_gelu(g, g.Add(x, bias), like=bias)


def _gradient(g: Backward, dy: ir.Value, x: ir.Value, bias: ir.Value) -> list[ir.Value]:
    dx = g.Mul(dy, gelu_slope(g, g.Add(x, bias)))
    return [dx, g.with_axes("ReduceSum", g.as_matrix(dx), [0], keepdims=0)]


register_operator(
    "BiasGelu",
    "com.microsoft",
    schema=SCHEMA,
    shape_rule=_shape_rule,
    memory=native_memory("BiasGelu"),
    gradient=_gradient,
    reference=reference,
    error_bound=error_bound,
    backends=(
        *native_everywhere("BiasGelu", "one pass, and accurate in the negative tail"),
        OnnxRuntimeBackend(family="bias_gelu", dtypes=("float32", "float16"), last_resort=True),
    ),
    fusions=FUSIONS,
    decomposition=_decompose,
    cases=cases,
)
