"""Where matrix products run: supporting a type and accelerating it are different things."""

import math
from dataclasses import dataclass

import onnx_ir as ir

from opwright.registry.backends import Backend, NativeBackend, OnnxRuntimeBackend
from opwright.registry.options import Options
from opwright.registry.values import dtype_name, is_kept_exact, shape_of
from opwright.rewrite.constants import constant_tensor, is_fixed
from opwright.rewrite.patterns import holds_patches

_WEIGHTS = 1
_FEW_ROWS = 64
_PANEL = 32  # columns, on the widest vectors
_IN_PIECES = "if it is large, it runs on AMX in pieces that keep float32's accuracy"


@dataclass(frozen=True, kw_only=True)
class _ProductBackend(NativeBackend):
    def configure(self, node: ir.Node, options: Options) -> str | None:
        dtype = dtype_name(node.inputs[_WEIGHTS])
        wanted = "exact" if is_kept_exact(node) else options.precision
        asked = "bf16" in (wanted, node.attributes.get_string("precision", "exact"))
        exact, rounded = (self.kernel_of(node, options, precision=p) for p in ("exact", "bf16"))
        if dtype == "bfloat16" and (asked or _is_bfloat16(node.inputs[0])):
            remark = None
        elif dtype == "bfloat16" and rounded != exact:
            remark = "A stays float32; precision='bf16' would round it, and be faster"
            return f"{remark}; {_IN_PIECES}" if self._may_use_pieces(node, options) else remark
        elif dtype != "float32" or not asked:
            return _IN_PIECES if self._may_use_pieces(node, options) else None
        elif rounded == exact:
            return f"precision='bf16' is not used: on {exact.split('.')[-1]} it would be no faster"
        elif holds_patches(node.inputs[0]):
            return "precision='bf16' is not used: rounding an image costs much and saves little"
        else:
            remark = "precision='bf16' rounds its operands to bfloat16"
        node.attributes["precision"] = ir.AttrString("precision", "bf16")
        return remark

    def _may_use_pieces(self, node: ir.Node, options: Options) -> bool:
        constant = constant_tensor(node.inputs[_WEIGHTS]) is not None
        return constant and "amx" in self.facts_of(node, options, precision="exact").features


def _is_bfloat16(value: ir.Value | None) -> bool:
    """Or only widened from it, so that rounding it again loses nothing."""
    cast = None if value is None else value.producer()
    source = cast.inputs[0] if cast and cast.op_identifier() == ("", "Cast", "") else None
    return "bfloat16" in (dtype_name(value), dtype_name(source))


def _better_in_onnxruntime(node: ir.Node) -> str | None:
    weights = node.inputs[_WEIGHTS]
    shape = shape_of(weights)
    if (
        node.op_identifier() == ("", "Gemm", "")
        and len(shape_of(node.inputs[0]) or (None, None)) != 2
    ):
        return None  # new in opset 29, and ONNX Runtime lacks it
    if node.op_type == "MatMul" and (shape is None or len(shape) != 2):
        return "B is not known to be one matrix, and ONNX Runtime does batched products as well"
    if all(map(is_fixed, node.inputs)):
        return "its inputs are constant, so ONNX Runtime computes it once, at load"
    if constant_tensor(weights) is None:
        if is_fixed(weights) or _is_dequantised(weights):
            return (
                "B is computed from stored weights, which ONNX Runtime folds or reads as they are"
            )
        if dtype_name(weights) == "float32":
            return "B is float32 and is not constant, so there is nothing to gain by packing it"
    readers = [reader.op_type for reader in node.outputs[0].consumers()]
    if readers == ["BatchNormalization"] and node.op_identifier() == ("", "MatMul", ""):
        return "ONNX Runtime folds the BatchNormalization after it into its weights"
    if shape is None or len(shape) != 2 or _has_few_rows(node):
        return None
    depth, width = shape[:: -1 if node.attributes.get_int("transB", 0) else 1]
    if (
        isinstance(depth, int)
        and isinstance(width, int)
        and _too_narrow(dtype_name(weights), depth, width)
    ):
        return f"ONNX Runtime is faster on many rows when B is only {depth} by {width}"
    return None


def _is_dequantised(value: ir.Value | None) -> bool:
    producer = None if value is None else value.producer()
    return producer is not None and producer.op_type == "DequantizeLinear"


def _has_few_rows(node: ir.Node) -> bool:
    """Few rows are faster on our kernels whatever B is, but the model must fix their number."""
    shape = shape_of(node.inputs[0])
    if shape is None:
        return False
    rows = (*shape[:-2], *shape[-1:]) if node.attributes.get_int("transA", 0) else shape[:-1]
    sizes = [size for size in rows if isinstance(size, int)]
    return len(sizes) == len(rows) and math.prod(sizes) <= _FEW_ROWS


def _too_narrow(dtype: str | None, depth: int, width: int) -> bool:
    """Does padding B to whole panels cost more than the kernel gains? Found by measurement."""
    if dtype == "float16":  # ONNX Runtime pays for casts, which soon outweigh the padding
        return width < _PANEL and depth < 64
    if dtype == "float32":
        runs_as_dot_products = width <= 4 and depth >= 64
        return width < 4 * _PANEL and width % _PANEL != 0 and not runs_as_dot_products
    return False


def backends(op_type: str) -> tuple[Backend, ...]:
    return (
        _ProductBackend(
            name="simd",
            op_type=op_type,
            half_inputs=(_WEIGHTS,),
            merit="a vector kernel for this type, which packs constant weights once",
            declines=_better_in_onnxruntime,
        ),
        NativeBackend(
            name="portable",
            op_type=op_type,
            dtypes=("float16",),
            vectorised=False,
            half_inputs=(_WEIGHTS,),
            on_request=True,
            merit="asked for by name",
            warning="the portable float16 backend is far slower than promoting to float32",
        ),
    )


def with_onnxruntime(op_type: str) -> tuple[Backend, ...]:
    return *backends(op_type), OnnxRuntimeBackend(family="gemm", dtypes=("float32",))
