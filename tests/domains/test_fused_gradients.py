"""What the gradients of CDist and BiasGelu promise beyond being the right slope."""

import sys

import mpmath
import numpy as np
import pytest
from support.contracts import normal
from support.gradients import assert_matches_differences, run_gradient
from support.memory import resident_bytes
from support.models import stock_session

import opwright as ow

METRICS = ("sqeuclidean", "euclidean")


def cdist_model(dtype, metric, features="n", **attributes):
    g = ow.GraphBuilder()
    a, b = g.input("a", dtype, ["m", features]), g.input("b", dtype, ["k", features])
    g.output(g.CDist(a, b, metric=metric, **attributes), "y")
    return g.model()


def by_subtraction(a, b, upstream, metric):
    differences = a.astype(np.longdouble)[:, None] - b.astype(np.longdouble)
    lengths = np.sqrt((differences**2).sum(axis=2, keepdims=True))
    scale = 2 if metric == "sqeuclidean" else 1 / np.where(lengths == 0, np.inf, lengths)
    terms = upstream[..., None] * scale * differences
    return terms.sum(axis=1), -terms.sum(axis=0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zero_distance_contributes_nothing(dtype):
    points = np.array([[1, 2], [4, 6]], dtype)
    model = cdist_model(dtype, "euclidean")
    for got in run_gradient(model, {"a": points, "b": points}, np.ones((2, 2), dtype)):
        np.testing.assert_allclose(got, [[-0.6, -0.8], [0.6, 0.8]], rtol=1e-7)


def hard_points(kind):
    a, b = normal("float64", (40, 16), (40, 16))
    if kind == "far":
        return "float32", a + 1e6, b + 1e6
    if kind == "nearly equal":
        return "float32", a + 100, a + 100 + 1e-5 * b
    if kind == "one cluster":
        return "float32", 1 + 1e-6 * a, 1 + 1e-6 * b
    return "float64", a / 100 + 1.7e12 * np.sign(a[0]), b / 100 + 1.7e12 * np.sign(a[0])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["far", "nearly equal", "one cluster", "timestamps"])
def test_accurate_where_the_product_form_cancels(kind, metric):
    dtype, a, b = hard_points(kind)
    a, b, [upstream] = a.astype(dtype), b.astype(dtype), normal(dtype, (40, 40), seed=1)
    backward = ow.gradient(cdist_model(dtype, metric), ["a", "b"])
    for session in (ow.Session(backward), stock_session(ow.expand(backward))):
        results = session.run(None, {"a": a, "b": b, "grad_y": upstream})
        for got, want in zip(results, by_subtraction(a, b, upstream, metric), strict=True):
            errors = np.linalg.norm(got - want, axis=1) / np.linalg.norm(want, axis=1)
            assert errors.max() < (1e-5 if dtype == "float32" else 1e-13)


def test_an_outlier_does_not_spoil_the_other_points():
    a, b, upstream = normal("float64", (5, 3), (6, 3), (5, 6))
    b[0] = 1e30
    got, _ = run_gradient(cdist_model("float64", "euclidean"), {"a": a, "b": b}, upstream)
    np.testing.assert_allclose(got, by_subtraction(a, b, upstream, "euclidean")[0], atol=1e-13)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("metric", METRICS)
def test_large_point_sets_fit_in_500_mb(metric, tmp_path):
    arrays = normal("float32", (2000, 256), (2000, 256), (2000, 2000))
    feeds = dict(zip(("a", "b", "grad_y"), arrays, strict=True))
    _, peak = resident_bytes(
        tmp_path, ow.gradient(cdist_model("float32", metric), ["a", "b"]), feeds
    )
    assert peak < 500e6


@pytest.mark.parametrize("attributes", [{"metric": "manhattan"}, {"metric": "minkowski", "p": 3}])
def test_other_metrics_are_refused_by_name_but_differentiate_once_expanded(attributes):
    model = cdist_model("float64", **attributes)
    with pytest.raises(ValueError, match=rf"CDist.*{attributes['metric']} metric.*expand"):
        ow.gradient(model, ["a"])
    a, b = normal("float64", (3, 4), (2, 4))
    assert_matches_differences(ow.expand(model), {"a": a, "b": b})


def test_float64_bias_gelu_has_float64_constants():
    g = ow.GraphBuilder()
    g.output(g.BiasGelu(g.input("x", "float64", [33]), g.input("bias", "float64", [33])), "y")
    x = np.linspace(-4, 4, 33)
    expected = [float(mpmath.ncdf(z) + z * mpmath.npdf(z)) for z in map(mpmath.mpf, x + 0.125)]
    for got in run_gradient(g.model(), {"x": x, "bias": np.full(33, 0.125)}, np.ones(33)):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-15)
