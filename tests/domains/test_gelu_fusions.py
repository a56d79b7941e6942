import ml_dtypes
import numpy as np
import pytest
from scipy.special import erf
from support.fusion import (
    PLACES,
    assert_fuses,
    assert_refused,
    checked_fuse,
    floats,
    operators,
    random,
)
from support.snippets import GELU, also_returning, followed_by

import opwright as ow

PRODUCT = "m = Mul(z, p) y = Mul(m, half)"
AFTER_ADD = GELU.nodes.removeprefix("z = Add(x, bias) ")
IN_GEMM = GELU.but(
    ("Add(x, bias)", "Gemm <transB = 1> (x, w, bias)"), constants={"w": random(8, 8)}
)
SPELLINGS = {
    "plain": GELU,
    "half first": GELU.but((PRODUCT, "m = Mul(z, half) y = Mul(m, p)")),
    "half inside": GELU.but((PRODUCT, "m = Mul(half, p) y = Mul(z, m)")),
    "all commuted": GELU.but(
        ("x, bias", "bias, x"), ("e, one", "one, e"), ("z, p", "p, z"), ("m, half", "half, m")
    ),
    "times root half": GELU.but(
        ("Div(z, root_two)", "Mul(root_half, z)"), constants={"root_half": floats(0.5**0.5)}
    ),
    "Gelu": GELU.but((AFTER_ADD, "y = Gelu(z)")),
    "com.microsoft Gelu": GELU.but((AFTER_ADD, "y = com.microsoft.Gelu(z)"), opset=13),
    "float16": GELU.as_type("float16"),
    "rank 1": GELU.but(feeds={"x": random(8)}),
    "no rows": GELU.but(feeds={"x": random(0, 8)}, declared={"x": "M, 8"}),
    "bias fed": GELU.but(feeds={"bias": random(8) + 1}),
    "constants of rank 2": GELU.but(constants={"half": floats([[0.5]])}),
    "Constant node": GELU.but(
        ("y = Mul(m, half)", "h = Constant <value_float = 0.5> () y = Mul(m, h)")
    ),
    "behind Identity": GELU.but(("y = Mul(m, half)", "h = Identity(half) y = Mul(m, h)")),
    "behind Cast": GELU.but(
        ("p = Add(e, one)", "c = Cast <to = 1> (one) p = Add(e, c)"), constants={"one": np.array(1)}
    ),
    "behind CastLike and Sqrt": GELU.but(
        ("scaled = Div(z, root_two)", "c = CastLike(two, z) r = Sqrt(c) scaled = Div(z, r)"),
        constants={"two": floats(2, "float64")},
    ),
    "bias inside Gemm": IN_GEMM,
}
GUARDS = {
    "tanh attribute": (GELU.but((AFTER_ADD, 'y = Gelu <approximate = "tanh"> (z)')), "tanh"),
    "tanh spelled out": (
        GELU.but(("Div(z, root_two) e = Erf", "Mul(z, root_two) e = Tanh")),
        "tanh",
    ),
    "bias ()": (GELU.but(constants={"bias": floats(1)}), "'bias' has shape []"),
    "bias (1,)": (GELU.but(constants={"bias": random(1)}), "not provably the last dimension, 8"),
    "bias (1,N)": (GELU.but(constants={"bias": random(1, 8)}), "'bias' has shape [1, 8]"),
    "bias (M,N)": (GELU.but(constants={"bias": random(3, 8)}), "'bias' has shape [3, 8]"),
    "bias (1,) first": (
        GELU.but(("x, bias", "bias, x"), constants={"bias": random(1)}),
        "the bias has shape [1]",
    ),
    "open width that is 1": (
        GELU.but(feeds={"x": random(3, 1)}, declared={"x": "3, N"}),
        "not provably the last dimension, N",
    ),
    "open length that is 1": (
        GELU.but(
            feeds={"bias": random(1)},
            constants={"bias": random(1)},
            declared={"x": "3, N", "bias": "L"},
        ),
        "not provably",
    ),
    "1.3 for root two": (GELU.but(constants={"root_two": floats(1.3)}), "has 1.41421356"),
    "float16's root two": (GELU.but(constants={"root_two": floats(1.4140625)}), "is 1.4140625"),
    "0.45 for a half": (GELU.but(constants={"half": floats(0.45)}), "has 0.5"),
    "rounded by a Cast": (
        GELU.but(
            (
                "scaled = Div(z, root_two)",
                "i = Cast <to = 7> (root_two) r = Cast <to = 1> (i) scaled = Div(z, r)",
            )
        ),
        "is 1, where",
    ),
    "overridable constant": (GELU.but(feeds={"half": floats(3)}), "a feed can set it"),
    "constant raises the rank": (
        GELU.but(constants={"one": floats([[[1]]])}),
        "raise the result's rank",
    ),
    "intermediate is an output": (also_returning(GELU, "e"), "also a graph output"),
    "intermediate is read": (followed_by(GELU, "y = Sub(t, z)"), "also read by"),
    "intermediate is read in a subgraph": (
        followed_by(
            GELU,
            "y = If <then_branch = a () => (float[] u) { u = Sub(t, p) }, "
            "else_branch = b () => (float[] v) { v = Neg(t) }> (choice)",
            feeds={"choice": np.array(True)},
        ),
        "also read by",
    ),
    "Gemm's beta": (IN_GEMM.but(("transB = 1", "beta = 2.0")), "beta"),
    "Gemm's C is a column": (IN_GEMM.but(constants={"bias": random(3, 1)}), "rank 1"),
    "Gemm needs its C": (IN_GEMM.but(opset=9), "opset 11"),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_fuses(name, place):
    fused = assert_fuses(SPELLINGS[name], "BiasGelu", place)
    assert set(operators(fused.model)) <= {"BiasGelu", "Gemm", "If"}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", GUARDS)
def test_guard_refuses(name, place):
    assert_refused(*GUARDS[name], place)


@pytest.mark.parametrize(("dtype", "share"), [("float64", 1e-14), (ml_dtypes.bfloat16, 2e-2)])
def test_types_that_onnxruntime_lacks(dtype, share):
    snippet = GELU.but(constants={"root_two": floats(2**0.5, "float64")}).as_type(dtype)
    assert operators(ow.fuse(snippet.model()).model) == ["BiasGelu"]
    z = snippet.feeds["x"].astype("float64") + snippet.constants["bias"].astype("float64")
    [y] = ow.Session(snippet.model()).run(None, snippet.feeds)
    exact = z * (1 + erf(z / 2**0.5)) / 2
    np.testing.assert_allclose(y.astype("float64"), exact, rtol=0, atol=share * exact.max())


def test_float32_root_two_is_not_exact_enough_for_float64():
    [row] = ow.fuse(GELU.as_type("float64").model()).report
    assert not row.fused
    assert "1.41421354" in row.reason


def test_equal_symbols_prove_nothing():
    snippet = GELU.but(feeds={"bias": random(8)}, declared={"x": "3, N", "bias": "N"})
    assert_refused(snippet, "not provably")


def test_gelu_without_a_bias_is_no_near_miss():
    assert not list(checked_fuse(GELU.but(("Add(x, bias)", "Relu(x)"))).report)
