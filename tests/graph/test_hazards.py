"""ONNX Runtime's optimiser runs after ours. It must neither break a graph nor lose by us."""

from collections import Counter

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support.fusion import Snippet, assert_close, random
from support.models import parse, stock_session

import opwright as ow

NORMS = ("layer_norm", "rms_norm")  # with these disabled, the norms are ONNX Runtime's
X = random(2, 4, 4)
NORM = Snippet(
    """m = ReduceMean<axes = [-1], keepdims = 1>(x) d = Sub(x, m) p = Pow(d, two)
    v = ReduceMean<axes = [-1], keepdims = 1>(p) e = Add(v, eps) s = Sqrt(e) n = Div(d, s)
    w = Mul(n, scale) y = Add(w, bias)""",
    {"x": X},
    {"two": np.float32(2), "eps": np.float32(1e-3), "scale": X[0, 0], "bias": X[0, 1]},
    opset=17,
)
SKIP = Snippet(
    "s = Add(x, z) y = LayerNormalization<axis = 1>(s, scale)",
    {"x": X, "z": X[::-1]},
    {"scale": X[0, 0]},
)
INTEGERS = {"x": np.array([2, 3]), "z": np.array([8, 9])}


def behind_a_cast(dtype):
    edits = ("m = ", "c = Cast<to = 1>(x) m = "), ("(x) d = Sub(x,", "(c) d = Sub(c,")
    return NORM.but(*edits, feeds={"x": X.astype(dtype)})


HAZARDS = {
    "a skip norm over two axes": SKIP,
    "a skip norm with one scale": SKIP.but(
        ("axis = 1", "axis = -1"), constants={"scale": X[0, 0, :1]}
    ),
    "fourth powers": NORM.but(constants={"two": np.float32(4)}),
    "a mean that drops its axis": NORM.but(("keepdims = 1", "keepdims = 0"), feeds={"x": X[0]}),
    "the other quotient": NORM.but(("Div(d, s)", "Div(s, d)")),
    "the other difference": NORM.but(("Sub(x, m)", "Sub(m, x)")),
    **{f"a norm of {dtype}": behind_a_cast(dtype) for dtype in ("float16", "float64", "int32")},
    "a norm that ends in a Cast": NORM.but(
        ("w = Mul(n,", "h = Cast<to = 11>(n) w = Mul(h,"),
        constants={"scale": X[0, 0].astype(float), "bias": X[0, 1].astype(float)},
        outputs={"y": "float64"},
    ),
    "a reciprocal of a higher rank": Snippet(
        "r = Div(one, x) y = Mul(r, x)", {"x": X}, {"one": np.ones((1, 1, 1, 1), "f")}
    ),
    "an integer reciprocal": Snippet(
        "r = Div(one, x) y = Mul(r, z)", INTEGERS, {"one": np.array(1)}, {"y": "int64"}
    ),
    "a transposed matrix by a vector": Snippet(
        "t = Transpose(x) y = MatMul(t, z)", {"x": X[0, :, :3], "z": X[1, 0]}
    ),
}


@pytest.mark.parametrize("name", HAZARDS)
@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
def test_the_graph_keeps_its_meaning(name, place):
    snippet = HAZARDS[name]
    model, feeds = snippet.model(place), {n: a.copy() for n, a in snippet.feeds.items()}
    expected = stock_session(model, optimise=False).run(None, feeds)
    for session in (ow.Session(model), stock_session(ow.optimize(model), library=True)):
        results = session.run(None, feeds)
        assert_close([r.astype("f") for r in results], [e.astype("f") for e in expected])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_norm_over_two_axes_after_an_add(dtype):
    x = np.array([[[0, 2], [4, 6]]], dtype)
    snippet = SKIP.but(
        feeds={"x": x, "z": 0 * x}, constants={"scale": np.ones(2, dtype)}, outputs={"y": dtype}
    )
    [result] = ow.Session(snippet.model()).run(None, snippet.feeds)
    np.testing.assert_allclose(result.ravel(), np.array([-3, -1, 1, 3]) / 5**0.5, rtol=5e-4)


@pytest.fixture
def what_runs(tmp_path):
    """The operators that are left after ONNX Runtime's optimiser: with us, and without."""

    def count(model):
        def save(options):
            options.optimized_model_filepath = str(tmp_path / "ran.onnx")
            options.log_severity_level = 4

        def saved():
            return Counter(node.op_type for node in onnx.load(tmp_path / "ran.onnx").graph.node)

        ow.Session(model, disable=NORMS, configure=save)
        ours, options = saved(), ort.SessionOptions()
        save(options)
        ort.InferenceSession(model.SerializeToString(), options)
        return ours, saved()

    return count


@pytest.mark.parametrize("snippet", [NORM, behind_a_cast("float16")])
def test_a_norm_that_is_right_is_still_fused(what_runs, snippet):
    model = snippet.model()
    model.graph.node.append(onnx.helper.make_node("MatMul", ["y", "y"], ["unread"]))
    assert what_runs(ow.optimize(model, disable=NORMS))[0]["LayerNormalization"] == 1


def test_add_and_a_norm_stay_apart_since_together_they_are_slower(what_runs):
    ours, _ = what_runs(SKIP.but(("axis = 1", "axis = -1")).model())
    assert ours["LayerNormalization"] == 1


@pytest.mark.parametrize(
    ("dtype", "scales", "how"),
    [
        ("int8", (), ""),
        ("int8", (256,), "<axis = 1>"),
        (ml_dtypes.int4, (8, 256), "<axis = 0, block_size = 32>"),
    ],
)
def test_quantised_weights_of_a_half_model_are_not_dequantised_on_each_run(
    what_runs, dtype, scales, how
):
    model = parse(
        "g (float16[1, 256] x) => (float16[] y)"
        f"{{ v = DequantizeLinear{how}(w, s) y = MatMul(x, v) }}",
        21,
        w=random(256, 256).clip(-7, 7).astype(dtype),
        s=np.full(scales, 0.01, "float16"),
    )
    ours, theirs = what_runs(model)
    assert ours["DequantizeLinear"] <= theirs["DequantizeLinear"]
    assert ours["MatMulNBits"] >= theirs["MatMulNBits"]
    assert "may round the other to int8" in ow.Session(model).explain().notes[-1]


def test_a_product_of_half_constants_is_computed_once(what_runs):
    w = random(128, 128, dtype="float16")
    model = parse(
        "g (float16[1, 128] x) => (float16[] y) { u = MatMul(w, w) y = MatMul(x, u) }", w=w
    )
    assert sum(count for name, count in what_runs(model)[0].items() if "MatMul" in name) == 1


def test_a_stale_output_shape_does_not_become_a_reshapes_target():
    model = parse(
        "g (float[?, 64] x) => (float[1, 64] y) { h = Reshape(x, split) y = Reshape(h, joined) }",
        split=np.array([0, 2, 32]),
        joined=np.array([0, 64]),
    )
    x = np.arange(320, dtype="float32").reshape(5, 64)
    np.testing.assert_array_equal(ow.Session(model).run(None, {"x": x})[0], x)
