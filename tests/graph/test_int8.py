"""precision="int8", against the same scheme in NumPy."""

import pickle

import numpy as np
import pytest
from support import transformers
from support.contracts import BEST, normal
from support.fusion import Snippet, assert_close
from support.lowering import families, needs_vectors
from support.models import kernels_run, stock_session

import opwright as ow

pytestmark = needs_vectors
X, W, BIAS = normal("float32", (6, 70), (70, 48), (48,))
LAYER = Snippet(
    "[layer] p = MatMul(x, w) y = Add(p, bias)",
    {"x": X},
    {"w": W, "bias": BIAS},
    declared={"x": "n, 70"},
)


def rounded_rows(x):
    low, high = np.minimum(x.min(1, keepdims=True), 0), np.maximum(x.max(1, keepdims=True), 0)
    step = (high.astype("float64") - low) / 255
    zero = np.rint(-low / step)
    return (np.clip(np.rint(x / step) + zero, 0, 255) - zero) * step


def rounded_columns(w):
    step = np.abs(w).max(0).astype("float64") / 127
    return np.rint(w / step) * step


def in_int8(snippet, x=None, **options):
    session = ow.Session(snippet.model(), precision="int8", **options)
    return session.run(None, snippet.feeds if x is None else {"x": x})[0]


PRODUCT = rounded_rows(X) @ rounded_columns(W)


@pytest.mark.parametrize(
    ("snippet", "expected"),
    [
        (LAYER, PRODUCT + BIAS),
        (
            LAYER.but(("y = Add(p, bias)", "z = Add(p, bias) y = Relu(z)")),
            np.maximum(PRODUCT + BIAS, 0),
        ),
        (
            LAYER.but(
                (LAYER.nodes, "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w, bias)"),
                constants={"w": W.T},
            ),
            PRODUCT / 2 + 2 * BIAS,
        ),
        (LAYER.but(("bias)", "r)"), feeds={"r": X[:, :48]}, declared={}), PRODUCT + X[:, :48]),
    ],
)
def test_a_scale_per_column_and_a_range_per_row(snippet, expected):
    saved = ow.optimize(snippet.model(), precision="int8")
    assert saved.ByteSize() < 0.35 * snippet.model().ByteSize()
    session = ow.Session(snippet.model(), precision="int8")
    for runner in (session, stock_session(saved, library=True), ow.Session(saved)):
        with kernels_run() as calls:
            assert_close(runner.run(None, snippet.feeds), [expected.astype("float32")])
        assert calls == {f"gemm.i8.{BEST}": 1}
    assert_close(
        stock_session(ow.expand(saved)).run(None, snippet.feeds), [expected.astype("float32")]
    )


def test_a_row_does_not_depend_on_its_batch():
    x = X * np.float32([[1], [1e6], [1e-6], [1], [1], [1]])
    np.testing.assert_array_equal(
        np.concatenate([in_int8(LAYER, row[None]) for row in x]), in_int8(LAYER, x)
    )


def test_constant_rows_zero_columns_and_extreme_sizes():
    w = W * (np.arange(48) != 5) / np.float32(100)
    x = np.float32([[0], [3], [-2], [1e-44], [3e38]]) * np.ones(70, "float32")
    x[4, ::2] *= -1
    result = in_int8(LAYER.but(constants={"w": w}), x)
    with np.errstate(invalid="ignore"):
        expected = x.astype("float64") @ np.nan_to_num(rounded_columns(w)) + BIAS
    np.testing.assert_allclose(result[:4], expected[:4], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(result[4], expected[4], atol=2e36)
    assert (result[:, 5] == BIAS[5]).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(bad):
    x = X.copy()
    x[2, 69] = bad
    result = in_int8(LAYER, x)
    assert np.isnan(result[2]).all()
    np.testing.assert_array_equal(np.delete(result, 2, 0), np.delete(in_int8(LAYER), 2, 0))


@pytest.mark.parametrize(
    ("snippet", "options", "reason"),
    [
        (LAYER, {"keep_exact": "layer"}, "keep_exact says so"),
        (LAYER, {"disable": ["gemm.i8"]}, "'gemm.i8' is disabled"),
        (LAYER, {"isa": "scalar"}, "rules out the vector kernels"),
        (
            LAYER.but(constants={"w": np.where(W.max() == W, np.inf, W)}),
            {},
            "a weight is not finite",
        ),
        (LAYER.but(constants={"w": W[:, :2], "bias": BIAS[:2]}), {}, "fewer than 8 columns"),
        (
            Snippet(
                "r = Relu(c) p = MatMul(r, w) y = Add(p, x)",
                {"x": normal("float32", (600, 48))[0]},
                {"c": np.tile(X, (100, 1)), "w": W},
            ),
            {},
            "the inputs are constant",
        ),
    ],
)
def test_what_stays_float_is_right_and_is_reported(snippet, options, reason):
    session = ow.Session(snippet.model(), precision="int8", **options)
    assert reason in repr(session.explain())
    expected = stock_session(snippet.model()).run(None, snippet.feeds)
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert_close(each.run(None, snippet.feeds), expected)


def test_an_unknown_name_is_an_error():
    with pytest.raises(ValueError, match="no such node; did you mean 'layer'"):
        ow.Session(LAYER.model(), precision="int8", keep_exact=["layr"])


def test_shared_weights_are_stored_once_and_a_large_table_by_row():
    table, w = normal("float32", (9000, 32), (32, 32))
    table[7] *= 1e-4
    snippet = Snippet(
        "e = Gather(table, i) p = MatMul(e, w) y = MatMul(p, w)",
        {"i": np.array([7, -1])},
        {"table": table, "w": w},
    )
    saved = ow.optimize(snippet.model(), precision="int8")
    assert sorted(list(t.dims) for t in saved.graph.initializer if t.data_type == 3) == [
        [32, 32],
        [9000, 32],
    ]
    exact = table[[7, -1]] @ w @ w
    assert (
        np.linalg.norm(in_int8(snippet) - exact, axis=1) < 0.03 * np.linalg.norm(exact, axis=1)
    ).all()


@pytest.mark.parametrize("name", transformers.NAMES)
def test_transformers_stay_close(name):
    session = ow.Session(transformers.path_of(name), precision="int8")
    result, expected = (
        session.run(None, transformers.feeds_of(name))[0],
        transformers.output_of(name),
    )
    assert result.dtype == np.float32 and not families(session)["MatMul"] > ("llama" in name)
    assert np.linalg.norm(result - expected) < 0.05 * np.linalg.norm(expected)
