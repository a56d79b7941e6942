"""GELU, its tanh form, SiLU and Relu: alone, and in a product's epilogue."""

import numpy as np
import pytest
from support.contracts import ISAS, assert_meets_contract
from support.fusion import Snippet, floats, ints, random
from support.lowering import needs_vectors, runs_on
from support.models import parse
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
NUMBERS = {"half": 0.5, "one": 1, "two": 2, "three": 3, "cubic": 0.044715, "quick": 1.702}
NUMBERS |= {"linear": (2 / np.pi) ** 0.5, "both": 0.044715 * (2 / np.pi) ** 0.5, "root": 2**0.5}
CONSTANTS = {name: floats(value) for name, value in NUMBERS.items()}
TAIL = "t = Tanh(u) p = Add(t, one) h = Mul(z, half) y = Mul(h, p)"
SPELLINGS = {
    "tanh, by Pow": f"c = Pow(z, three) d = Mul(c, cubic) s = Add(z, d) u = Mul(s, linear) {TAIL}",
    "tanh, factored": f"q = Mul(z, z) d = Mul(q, both) s = Add(linear, d) u = Mul(z, s) {TAIL}",
    "erf, halved last": "u = Div(z, root) t = Erf(u) p = Add(one, t) m = Mul(p, z) y = Div(m, two)",
    "Gelu": 'y = Gelu<approximate = "tanh">(z)',
    "SiLU": "s = Sigmoid(z) y = Mul(s, z)",
    "quick": "u = Mul(quick, z) s = Sigmoid(u) y = Mul(z, s)",
    "QuickGelu": "y = com.microsoft.QuickGelu<alpha = -0.5>(z)",
    "FastGelu": "y = com.microsoft.FastGelu(z, bias)",
}


def alone(nodes):
    return Snippet(nodes, {"z": random(2, 3, 32)}, {**CONSTANTS, "bias": random(32)})


def after(product, nodes):
    constants = {**alone(nodes).constants, "w": random(5, 32), "shape": ints(2, 3, 32)}
    return Snippet(f"{product} {nodes}", {"x": random(6, 5)}, constants)


@pytest.mark.parametrize("name", SPELLINGS)
def test_alone_it_is_one_node(name):
    assert runs_on(alone(SPELLINGS[name])) == {"activation": 1}


@pytest.mark.parametrize("nodes", [*SPELLINGS.values(), "y = Relu(z)"], ids=[*SPELLINGS, "Relu"])
def test_after_a_product_it_is_its_epilogue(nodes):
    assert runs_on(after("z = MatMul(x, w)", nodes)) == {"gemm": 1}
    behind_a_view = after("r = Gemm<alpha = 0.5, beta = 3.0>(x, w) z = Reshape(r, shape)", nodes)
    assert runs_on(behind_a_view).keys() - {"Reshape"} == {"gemm"}


@pytest.mark.parametrize(
    "snippet",
    [
        also_returning(after("z = MatMul(x, w)", SPELLINGS["SiLU"]), "z"),
        after("z = Gemm(x, w, bias)", SPELLINGS["FastGelu"]),
    ],
)
def test_a_product_that_cannot_take_it_stays_apart(snippet):
    assert runs_on(snippet) == {"gemm": 1, "activation": 1}


@pytest.mark.parametrize(
    "snippet",
    [
        alone(SPELLINGS["tanh, by Pow"]).but(constants={"cubic": floats(0.0447)}),
        alone(SPELLINGS["tanh, by Pow"]).but(("z, three", "z, two")),
        alone(SPELLINGS["quick"]).but(constants={"quick": floats([[[[1.702]]]])}),
        alone(SPELLINGS["quick"]).but(feeds={"quick": floats(2)}),
        alone("u = Add(z, one) s = Sigmoid(u) y = Mul(z, s)"),
        also_returning(alone(SPELLINGS["SiLU"]), "s"),
        Snippet(
            f"z = Conv(x, w) {SPELLINGS['SiLU']}",
            {"x": random(1, 2, 4, 4)},
            {"w": random(3, 2, 1, 1)},
        ),
    ],
)
def test_other_functions_and_images_stay_with_onnxruntime(snippet):
    assert "activation" not in runs_on(snippet)


@pytest.mark.parametrize("isa", ISAS[1:])
@pytest.mark.parametrize("op_type", ["FastGelu", "QuickGelu"])
def test_the_bound_holds_into_both_tails(isa, op_type):
    sizes = np.geomspace(1e-30, 1e30, 20001)
    x = floats([*sizes, *-sizes, *np.linspace(-60, 20, 40001), np.inf, np.nan])
    model = parse(f"g (float[n] x) => (float[n] y) {{ y = com.microsoft.{op_type}(x) }}")
    [y] = ow.Session(model, isa=isa).run(None, {"x": x})
    assert_meets_contract(op_type, y, x, domain="com.microsoft")
