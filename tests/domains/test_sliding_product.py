"""Convolutions that make tokens, as products of windows."""

import numpy as np
import onnxruntime as ort
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import erf
from support.contracts import ISAS
from support.fusion import PLACES, Snippet, assert_close, operators, random
from support.models import parse, stock_session

import opwright as ow
from opwright import _core

STEM = Snippet(
    """h = Conv <pads = [1, 1]> (x, w1, b1) a = Gelu(h)
    c = Conv <pads = [2, 0], strides = [2]> (a, w2) r = Relu(c)
    y = Transpose <perm = [0, 2, 1]> (r)""",
    {"x": random(2, 5, 37)},
    {"w1": random(32, 5, 3) / 9, "b1": random(32), "w2": random(64, 32, 4) / 30},
    declared={"x": "batch, 5, length"},
)


def convolved(x, w, stride=1, pads=(0, 0)):
    """In float64, with the channels first."""
    padded = np.pad(x.astype("float64"), ((0, 0), (0, 0), pads))
    windows = sliding_window_view(padded, w.shape[2], axis=2)[:, :, ::stride]
    return np.einsum("bctk,mck->bmt", windows, w.astype("float64"))


def truth(snippet):
    w1, b1, w2 = (snippet.constants[name] for name in ("w1", "b1", "w2"))
    h = convolved(snippet.feeds["x"], w1, pads=(1, 1)) + b1.astype("float64")[:, None]
    return np.maximum(convolved(h * (1 + erf(h / 2**0.5)) / 2, w2, 2, (2, 0)), 0).swapaxes(1, 2)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_stem_runs_on_our_kernels_with_one_transpose(dtype, place):
    stem = STEM.as_type(dtype)
    found = operators(ow.optimize(stem.model(place)))
    copies = 2 if place == "subgraph" else 1
    assert [found.count(n) for n in ("Conv", "Transpose", "PackedSlidingMatMul")] == [
        0,
        copies,
        2 * copies,
    ]
    assert_close(ow.Session(stem.model(place)).run(None, stem.feeds), [truth(stem).astype(dtype)])


@pytest.mark.parametrize("shape", [(1, 5, 2), (3, 5, 3), (0, 5, 9), (2, 5, 700)])
def test_any_length_and_batch(shape):
    stem = STEM.but(feeds={"x": random(*shape)})
    assert_close(ow.Session(stem.model()).run(None, stem.feeds), [truth(stem).astype("float32")])


def test_an_input_shorter_than_the_window_is_an_error():
    with pytest.raises(ValueError, match=r"length is 3 with any padding.*window takes 4"):
        ow.Session(STEM.model()).run(None, {"x": random(1, 5, 1)})


def test_explain_names_the_users_convolutions():
    model = STEM.model()
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{index}"
    rows = ow.Session(model).explain().where(route="native")
    assert [(row.node, row.reason.split(";")[0]) for row in rows] == [
        ("Conv0", "fuses Conv, Gelu"),
        ("Conv2", "fuses Conv, Relu, Transpose"),
    ]


def test_keep_exact_holds_for_that_convolution_alone():
    model = STEM.model()
    model.graph.node[2].name = "second"
    session = ow.Session(model, precision="bf16", keep_exact=["second"])
    rows = session.explain().where(route="native")
    assert ["precision='bf16'" in row.reason for row in rows] == [True, False]


def test_a_norm_between_the_convolutions_needs_no_transposes():
    stem = STEM.but(
        (
            "a = Gelu(h)",
            """t = Transpose <perm = [0, 2, 1]> (h) n = LayerNormalization(t, b1)
            u = Transpose <perm = [0, 2, 1]> (n) a = Gelu(u)""",
        )
    )
    assert operators(ow.optimize(stem.model())).count("Transpose") == 1
    expected = stock_session(stem.model(), optimise=False).run(None, stem.feeds)
    assert_close(ow.Session(stem.model()).run(None, stem.feeds), expected)


def test_a_saved_stem_runs_in_onnxruntime_reopens_and_expands():
    saved, expected = ow.optimize(STEM.model()), [truth(STEM).astype("float32")]
    assert {p.key: p.value for p in saved.metadata_props}["opwright.format_version"] == "2"
    options = ort.SessionOptions()
    options.register_custom_ops_library(ow.library_path())
    hosted = ort.InferenceSession(saved.SerializeToString(), options)
    for session in (hosted, ow.Session(saved), stock_session(ow.expand(saved))):
        assert_close(session.run(None, STEM.feeds), expected)


@pytest.mark.parametrize(
    ("precision", "share"), [("fp16", 2**-10), ("bf16", 2**-7), ("int8", 1e-5)]
)
def test_lower_precisions(precision, share):
    [y] = ow.Session(STEM.model(), precision=precision).run(None, STEM.feeds)
    np.testing.assert_allclose(y, truth(STEM), rtol=0, atol=share * y.max())


@pytest.mark.parametrize(
    ("stem", "reason"),
    [
        (STEM.but(("strides = [2]", "dilations = [2]")), "groups or dilations"),
        (
            STEM.but(("strides", "group = 2, strides"), constants={"w2": random(64, 16, 4)}),
            "groups",
        ),
        (STEM.but(("pads = [2, 0]", 'auto_pad = "SAME_UPPER"')), "auto_pad"),
        (STEM.but(constants={"w2": random(3, 32, 4)}), "only 3 filters"),
        (STEM.but(outputs={"y": "float32", "c": "float32"}), "also a graph output"),
        (STEM.but(("[0, 2, 1]", "[2, 0, 1]")), ""),
        (STEM.but(feeds={"w2": STEM.constants["w2"] + 1}), ""),
    ],
)
def test_other_forms_stay_with_onnxruntime(stem, reason):
    session = ow.Session(stem.model())
    rows = session.explain().where(op_type="Conv")
    assert [row.route for row in rows] == ["onnxruntime"] * 2 and reason in rows[1].reason
    expected = stock_session(stem.model(), optimise=False).run(None, stem.feeds)
    assert_close(session.run(None, stem.feeds), expected)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("constant", [False, True])
def test_the_kernel_on_every_route(isa, constant):
    rng = np.random.default_rng(0)
    for _ in range(150):
        batch, channels, window, stride, columns, spare = (
            int(rng.choice(sizes))
            for sizes in (
                (1, 3),
                (1, 2, 33, 400),
                (1, 3, 4),
                (1, 2, 7, 2**62),
                (1, 2, 40),
                (0, 5, 90),
            )
        )
        # Small whole numbers, so that every sum is exact.
        x = rng.integers(-9, 9, (batch, channels, window + spare)).astype("float32")
        w = rng.integers(-9, 9, (columns, channels, window)).astype("float32")
        inputs = x.swapaxes(1, 2).copy(), w.T.reshape(-1, columns).copy()
        node = _core.Node("SlidingMatMul", {"stride": stride, "isa": isa})
        node.absorb((None, inputs[1] if constant else None))
        expected = convolved(x, w, min(stride, 1000)).swapaxes(1, 2)
        np.testing.assert_array_equal(node.run(inputs), expected)


@pytest.mark.parametrize(
    ("stride", "depth", "message"), [(0, 6, "stride must be at least 1"), (1, 7, "whole window")]
)
def test_a_malformed_node_is_refused(stride, depth, message):
    model = parse(
        "g (float[1, 9, 3] a) => (float[] y) "
        f"{{ y = ai.opwright.SlidingMatMul <stride = {stride}> (a, b) }}",
        b=random(depth, 32),
    )
    with pytest.raises(ValueError, match=message):
        ow.Session(model)
