"""ow.layer_norm and ow.rms_norm, and the fusions that end in them."""

import numpy as np
import pytest
from support.contracts import ISAS, assert_meets_contract, normal
from support.fusion import PLACES, Snippet, floats, ints, random
from support.lowering import assert_left, families, needs_vectors, runs_on
from support.snippets import also_returning

import opwright as ow


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
@pytest.mark.parametrize("width", [1, 7, 384, 5001])
def test_the_bound_holds(isa, dtype, width):
    x, scale, bias, residual = normal(dtype, (2, 3, width), (width,), (width,), (3, width))
    for op_type, result, given in (
        ("LayerNormalization", ow.layer_norm(x, scale, bias, residual, isa=isa), bias),
        ("RMSNormalization", ow.rms_norm(x, scale, residual, isa=isa), None),
    ):
        assert_meets_contract(op_type, result, x, scale, given, residual, domain="ai.opwright")


@pytest.mark.parametrize("isa", ISAS)
def test_the_variance_comes_from_deviations(isa):
    x = floats(1e6 + np.resize([-1, 1], 1000))
    result = ow.layer_norm(x, np.ones(1000, "float32"), epsilon=0, isa=isa)
    np.testing.assert_allclose(result, np.resize([-1, 1], 1000), rtol=1e-6)
    constant = ow.layer_norm(np.full(77, 0.1, "float32"), None, epsilon=1e-12, isa=isa)
    np.testing.assert_allclose(constant, 0, atol=1e-6)


def test_small_examples_and_out():
    np.testing.assert_allclose(ow.rms_norm([3, 4], [1, 2], epsilon=0), np.array([3, 8]) / 12.5**0.5)
    x = floats([[1, 3], [np.nan, 0]])
    out = np.empty_like(x)
    assert ow.layer_norm(x, floats([2, 2]), floats([0, 1]), epsilon=0, out=out) is out
    np.testing.assert_array_equal(out, [[-2, 3], [np.nan, np.nan]])
    assert ow.layer_norm(x[:0], x[0]).shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([1.0, 2.0], [1.0]), "the scale has shape"),
        (([1.0, 2.0], None, [1.0, 2.0, 3.0]), "the bias has shape"),
        (([[1.0, 2.0]], None, None, [[1.0]]), "the residual has shape"),
        ((1.0, None), "X is a scalar"),
        (([1.0], None, None, None, -1), "epsilon must be 0 or more"),
    ],
)
def test_bad_input_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ow.layer_norm(*arguments)


RMS = Snippet(
    """p = Pow(x, two) v = ReduceMean(p, last) e = Add(v, eps) s = Sqrt(e) n = Div(x, s)
    y = Mul(scale, n)""",
    {"x": random(2, 6, 6)},
    {"two": floats(2), "one": floats(1), "eps": floats(1e-3), "last": ints(-1), "scale": random(6)},
    declared={"x": "batch, length, 6"},
)
LAYER = RMS.but(
    ("p = Pow(x,", "m = ReduceMean(x, last) d = Sub(x, m) p = Pow(d,"),
    ("Div(x", "Div(d"),
    ("y = Mul(scale, n)", "w = Mul(n, scale) y = Add(w, bias)"),
    constants={"bias": random(6) + 1},
)
WHOLE = Snippet(
    "t = Add(x, z) y = LayerNormalization(t, scale, bias)",
    {"x": random(2, 3, 6), "z": random(1, 3, 6)},
    {"scale": random(6), "bias": random(6) + 1},
)
DISTRIBUTED = LAYER.but(
    (
        "n = Div(d, s)\n    w = Mul(n, scale) y = Add(w, bias)",
        "r = Reciprocal(s) f = Mul(r, scale) a = Mul(x, f) "
        "b = Mul(m, f) o = Sub(bias, b) y = Add(a, o)",
    )
)
MOMENTS = LAYER.but(
    (
        "p = Pow(d, two) v = ReduceMean(p, last)",
        "p = Mul(x, x) q = ReduceMean(p, last) mm = Mul(m, m) u = Sub(q, mm) v = Max(u, zero)",
    ),
    constants={"zero": floats(0)},
)
AS_A_BATCH = Snippet(
    """shape = Shape(x) r = Reshape(x, rows) m = ReduceMean(r, within) d = Sub(r, m)
    q = ReduceSumSquare<keepdims = 0>(d, within) v = Div(q, count) flat = Squeeze(m, within)
    n = Shape(flat) ones = Expand(one, n) zeros = Expand(zero, n)
    b = BatchNormalization<epsilon = 0.001>(r, ones, zeros, flat, v) y = Reshape(b, shape)""",
    {"x": random(2, 6, 6)},
    {"rows": ints(1, -1, 6, 1), "within": ints(0, 2, 3), "count": floats(6)}
    | {"one": floats(1), "zero": floats(0)},
    declared={"x": "2, 6, 6"},
)
FUSED = {
    "a scaled root": (
        RMS.but(
            (
                "n = Div(x, s)\n    y = Mul(scale, n)",
                "r = Reciprocal(s) f = Mul(r, scale) y = Mul(x, f)",
            )
        ),
        "rms_norm",
    ),
    "distributed": (DISTRIBUTED, "layer_norm"),
    "distributed, with a negated mean": (
        DISTRIBUTED.but(
            ("b = Mul(m, f) o = Sub(bias, b)", "l = Neg(m) b = Mul(l, f) o = Add(b, bias)")
        ),
        "layer_norm",
    ),
    "distributed, with no bias": (
        DISTRIBUTED.but(("b = Mul(m, f) o = Sub(bias, b)", "l = Neg(m) o = Mul(l, f)")),
        "layer_norm",
    ),
    "pooled": (
        DISTRIBUTED.but(("ReduceMean(", "GlobalAveragePool("), (", last)", ")")),
        "layer_norm",
    ),
    "moments": (MOMENTS, "layer_norm"),
    "moments of the deviations": (
        MOMENTS.but(
            ("Mul(x, x)", "Mul(d, d)"),
            ("mm = Mul(m, m)", "md = ReduceMean(d, last) mm = Mul(md, md)"),
        ),
        "layer_norm",
    ),
    "as a batch": (AS_A_BATCH, "layer_norm"),
    "rms": (RMS, "rms_norm"),
    "reciprocal": (RMS.but(("n = Div(x, s)", "r = Reciprocal(s) n = Mul(x, r)")), "rms_norm"),
    "one over": (RMS.but(("n = Div(x, s)", "r = Div(one, s) n = Mul(r, x)")), "rms_norm"),
    "power": (
        RMS.but(("s = Sqrt(e) n = Div", "s = Pow(e, h) n = Mul"), constants={"h": floats(-0.5)}),
        "rms_norm",
    ),
    "no epsilon": (RMS.but(("e = Add(v, eps) s = Sqrt(e)", "s = Sqrt(v)")), "rms_norm"),
    "an epsilon of 0": (RMS.but(constants={"eps": floats(0)}), "rms_norm"),
    "square": (RMS.but(("Pow(x, two)", "Mul(x, x)"), ("v, eps", "eps, v")), "rms_norm"),
    "layer": (LAYER, "layer_norm"),
    "centred twice": (LAYER.but(("n = Div(d", "c = Sub(x, m) n = Div(c")), "layer_norm"),
    "axis from the front": (LAYER.but(constants={"last": ints(2)}), "layer_norm"),
    "two axes": (
        LAYER.but(
            constants={"last": ints(1, 2), "scale": random(6, 6), "bias": random(1, 6, 6)},
            declared={},
        ),
        "layer_norm",
    ),
    "residual": (WHOLE, "layer_norm"),
    "the sum is read": (also_returning(WHOLE, "t"), "layer_norm"),
    "float64": (WHOLE.as_type("float64"), "layer_norm"),
    "opset 14": (WHOLE.but(opset=14), "layer_norm"),
    "simplified": (
        WHOLE.but(("LayerNormalization(t, scale, bias", "SimplifiedLayerNormalization(t, scale")),
        "rms_norm",
    ),
    "standard rms": (
        WHOLE.but(("LayerNormalization(t, scale, bias", "RMSNormalization(t, scale"), opset=23),
        "rms_norm",
    ),
}


@needs_vectors
@pytest.mark.parametrize("place", PLACES[:2])
@pytest.mark.parametrize("name", FUSED)
def test_each_spelling_becomes_one_node(name, place):
    snippet, family = FUSED[name]
    assert runs_on(snippet, place) == {family: 1, **({"If": 1} if place == "subgraph" else {})}


@needs_vectors
@pytest.mark.parametrize(
    ("snippet", "left"),
    [
        (LAYER.but(constants={"scale": random(6, 1)}), {"Mul", "Add"}),
        (LAYER.but(constants={"bias": random(1, 1, 1, 6)}), {"Add"}),
        (WHOLE.but(feeds={"z": random(2, 3, 1)}), {"Add"}),
        (
            WHOLE.but(
                ("y = Layer", "u = Neg(t) s = ReduceMax<keepdims = 0>(u, two) y = Layer"),
                ("t, scale", "t, s"),
                constants={"two": ints(0, 1)},
            ),
            {"Add", "Neg", "ReduceMax"},
        ),
    ],
)
def test_neighbours_that_do_not_fit_stay_beside_it(snippet, left):
    assert runs_on(snippet) == dict.fromkeys({"layer_norm", *left}, 1)


@needs_vectors
@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (LAYER.but(constants={"last": ints(1)}), "over the last axes"),
        (
            LAYER.but(
                ("ReduceMean(p, last)", "ReduceMean(p, both)"), constants={"both": ints(1, 2)}
            ),
            "different axes",
        ),
        (
            RMS.but(("ReduceMean(", "ReduceMean<keepdims = 0>("), feeds={"x": random(6, 6, 6)}),
            "drops its axes",
        ),
        (RMS.but(constants={"eps": floats([1e-3] * 6)}), "not a fixed scalar"),
        (RMS.but(constants={"two": floats([[[[2]]]])}), "raise the result's rank"),
        (also_returning(RMS, "v"), "also a graph output"),
        (WHOLE.but(constants={"scale": random(3, 6)}), "not provably that of the normalised axes"),
        (also_returning(WHOLE.but(("y = ", "y, mean = ")), "mean"), "does not give the mean"),
    ],
)
def test_near_misses_stay_right_and_say_why(snippet, reason):
    assert_left(snippet, reason)


@needs_vectors
@pytest.mark.parametrize(
    "edit", [("Pow(x, two)", "Pow(x, one)"), ("Div(x, s)", "Div(s, x)"), ("Add(v", "Sub(v")]
)
def test_other_formulas_are_no_norm(edit):
    assert "rms_norm" not in runs_on(RMS.but(edit, feeds={"x": np.abs(random(2, 6, 6)) + 1}))


@needs_vectors
@pytest.mark.parametrize(
    "snippet",
    [
        DISTRIBUTED.but(("Sub(bias, b)", "Sub(b, bias)")),
        DISTRIBUTED.but(("Mul(m, f)", "Mul(m, r)")),
        DISTRIBUTED.but(("Mul(x, f)", "Mul(d, f)")),
        MOMENTS.but(("Max(u, zero)", "Max(u, two)")),
        MOMENTS.but(("Div(d", "Div(x")),
        AS_A_BATCH.but(constants={"count": floats(5)}),
        AS_A_BATCH.but(constants={"one": floats(2)}),
        AS_A_BATCH.but(("Sub(r, m)", "Add(r, m)")),
    ],
)
def test_other_formulas_are_no_layer_norm(snippet):
    assert "layer_norm" not in runs_on(snippet)


def test_disable_leaves_it_to_onnxruntime():
    assert not families(ow.Session(LAYER.model(), disable=["layer_norm"]))["layer_norm"]
