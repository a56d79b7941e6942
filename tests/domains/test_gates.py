"""Gated feed-forward layers, whose Mul moves into a product."""

import numpy as np
import pytest
from support.fusion import Snippet, floats, ints, random
from support.lowering import families, needs_vectors, runs_on
from support.models import stock_session
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
WEIGHTS, BIASES = random(40, 256) / 9, random(256)
SILU = "s = Sigmoid(gate) a = Mul(gate, s)"
TWO = "gate = MatMul(x, wg) up = MatMul(x, wu)"
APART = Snippet(
    f"{TWO} {SILU} y = Mul(a, up)",
    {"x": random(2, 19, 40)},
    {
        **{"wg": WEIGHTS[:, :128], "wu": WEIGHTS[:, 128:], "w": WEIGHTS, "c": BIASES},
        **{"nought": ints(0), "half": ints(128), "end": ints(256), "last": ints(-1)},
    },
    declared={"x": "b, n, 40"},
)
SPLIT = "gate, up = Split<axis = -1, num_outputs = 2>(p)"
ONE = APART.but((TWO, f"m = MatMul(x, w) p = Add(m, c) {SPLIT}"))
SLICED = ONE.but((SPLIT, "up = Slice(p, nought, half, last) gate = Slice(p, half, end, last)"))
QUANTISED = ONE.but(
    (
        "m = MatMul(x, w)",
        """q, scale, zero = DynamicQuantizeLinear(x) i = MatMulInteger(q, codes, zero)
        f = Cast<to = 1>(i) both = Mul(scale, scales) m = Mul(f, both)""",
    ),
    constants={
        "codes": (WEIGHTS * 40).clip(-63, 63).astype("int8"),
        "scales": floats(np.linspace(0.01, 0.03, 256)),
    },
)


@pytest.mark.parametrize("activation", [SILU, "a = Relu(gate)", "a = Gelu(gate)"])
@pytest.mark.parametrize(
    "snippet",
    [APART, APART.but(("(a, up)", "(up, a)")), ONE, SLICED, QUANTISED],
    ids=["apart", "swapped", "split", "sliced", "quantised"],
)
def test_two_products_do_all_of_it(snippet, activation):
    assert runs_on(snippet.but((SILU, activation))) == {"gemm": 2}


@pytest.mark.parametrize("snippet", [APART, ONE], ids=["apart", "split"])
@pytest.mark.parametrize(("precision", "share"), [("fp16", 2e-3), ("bf16", 2e-2), ("int8", 4e-2)])
def test_each_precision_keeps_the_gate(snippet, precision, share):
    model = snippet.model()
    [expected] = stock_session(model, optimise=False).run(None, snippet.feeds)
    session = ow.Session(model, precision=precision)
    [result] = session.run(None, snippet.feeds)
    np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.abs(expected).max())
    assert families(session) == {"gemm": 2}


def test_what_follows_the_gate_stays_after_it():
    assert runs_on(APART.but(("y = Mul(a, up)", "z = Mul(a, up) y = Add(z, up)")))["Add"] == 1
    assert runs_on(APART.but(("y = Mul(a, up)", "z = Mul(a, up) y = Relu(z)")))["Relu"] == 1


def test_a_factor_that_broadcasts_is_left():
    snippet = APART.but(("(a, up)", "(a, factor)"), feeds={"factor": random(128)})
    assert runs_on(snippet)["Mul"] == 1


@pytest.mark.parametrize("name", ["p", "up", "gate", "a"])
def test_a_product_is_not_cut_if_a_part_of_it_is_needed(name):
    assert runs_on(also_returning(ONE, name))["gemm"] == 1
