"""Finds GELU, its tanh form and SiLU, however their arithmetic is ordered."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from opwright.domains.ai_opwright.activation.reference import TANH_CUBIC, TANH_LINEAR
from opwright.registry.backends import DOMAIN
from opwright.registry.node_types import native_dtypes
from opwright.registry.values import dtype_name, made_by, operand, rank_of
from opwright.rewrite.constants import is_fixed
from opwright.rewrite.emitter import Emitter
from opwright.rewrite.fusion import Fusion, Match, Unrelated
from opwright.rewrite.patterns import Search, traced
from opwright.rewrite.polynomials import ARITHMETIC, Polynomial, is_close, read_polynomial

_GATES = ("Erf", "Sigmoid", "Tanh")
_OPERATORS = ("Gelu", "Swish")
# In terms of z and the gate.
_HALFWAY: Polynomial = {(1, 0): 0.5, (1, 1): 0.5}
_GATED: Polynomial = {(1, 1): 1.0}
_GELUS: dict[str, tuple[str, Polynomial]] = {
    "Erf": ("gelu", {(1,): math.sqrt(0.5)}),
    "Tanh": ("gelu_tanh", {(1,): TANH_LINEAR, (3,): TANH_LINEAR * TANH_CUBIC}),
}


def _operands(node: ir.Node, depth: int = 3) -> Iterator[ir.Value]:
    for value in filter(None, node.inputs):
        yield value
        if depth > 1 and (source := made_by(value, *ARITHMETIC)):
            yield from _operands(source, depth - 1)


def _trace(node: ir.Node) -> Match | None:
    if node.op_type in _OPERATORS:
        return _whole(node) if node.domain in ("", "com.microsoft") else None
    operands = [] if node.domain else list(_operands(node))
    for gate in filter(None, (made_by(value, *_GATES) for value in operands)):
        for z in dict.fromkeys(_operands(gate, 6)):
            if z in operands and not is_fixed(z) and (found := _spelled_out(node, gate, z)):
                return found
    return None


def _whole(node: ir.Node) -> Match | None:
    if node.op_type == "Swish":
        slope = node.attributes.get_float("alpha", 1.0)
        return traced([node], z=operand(node), activation="silu", slope=slope)
    form = node.attributes.get_string("approximate", "none")
    activation = {"none": "gelu", "tanh": "gelu_tanh"}.get(form)
    return traced([node], z=operand(node), activation=activation, slope=1.0) if activation else None


def _spelled_out(last: ir.Node, gate: ir.Node, z: ir.Value) -> Match | None:
    nodes: list[ir.Node] = []
    outer = read_polynomial(last.outputs[0], [z, gate.outputs[0]], nodes)
    inner = outer and read_polynomial(operand(gate), [z], nodes)
    dtype = dtype_name(z)
    if not outer or not inner or dtype not in native_dtypes("Activate"):
        return None
    if gate.op_type == "Sigmoid":
        if outer != _GATED or set(inner) != {(1,)}:
            return None
        return traced([*nodes, gate], z=z, activation="silu", slope=float(np.float32(inner[1,])))
    activation, expected = _GELUS[gate.op_type]
    if outer != _HALFWAY or not is_close(inner, expected, dtype):
        return None
    return traced([*nodes, gate], z=z, activation=activation, slope=1.0)


def _check(match: Match) -> None:
    z, readers = match["z"], match.outputs[0].consumers()
    if dtype_name(z) not in native_dtypes("Activate") or is_fixed(z):
        raise Unrelated("there is no kernel for it, or nothing to run")
    if made_by(z, "DequantizeLinear") or any(n.op_type == "QuantizeLinear" for n in readers):
        raise Unrelated("ONNX Runtime fuses it with the quantising around it")
    source = z.producer()
    after_a_product = source is not None and source.op_type in ("Gemm", "MatMul")
    if rank_of(z) in (None, 4) and not after_a_product and _has_convolutions(match.nodes[0]):
        raise Unrelated("ONNX Runtime keeps images in a layout of its own between convolutions")


def _has_convolutions(node: ir.Node) -> bool:
    return any(other.op_type in ("Conv", "FusedConv") for other in node.graph or ())


def _rewrite(g: Emitter, match: Match) -> ir.Value:
    activation, slope = match.bindings["activation"], match.bindings["slope"]
    sloped = {"slope": slope} if slope != 1 else {}
    return g.Activate(match["z"], domain=DOMAIN, activation=activation, **sloped)


FUSIONS = (
    Fusion(
        "activation",
        Search(("Mul", "Div", *_OPERATORS), _trace, needs=(*_GATES, *_OPERATORS)),
        _rewrite,
        _check,
        lowering=True,
        last_resort=True,
    ),
)
