"""What the gradients of CDist and BiasGelu promise beyond being the right slope."""

import sys

import mpmath
import numpy as np
import pytest
from support import exported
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


OTHER_METRICS = [{"metric": "minkowski", "p": p} for p in (0.5, 1, 1.5, 3, np.inf)]


@pytest.mark.parametrize("attributes", [{"metric": "manhattan"}, *OTHER_METRICS])
@pytest.mark.parametrize("form", [lambda model: model, ow.expand], ids=["rule", "expanded"])
def test_the_other_metrics(attributes, form):
    model = form(cdist_model("float64", **attributes))
    a, b = normal("float64", (3, 4), (2, 4))
    # Differences are no reference near the cusp that a p under 1 has at each equal feature.
    assert_matches_differences(model, {"a": a, "b": b + np.array([6, -6, 6, -6])})
    for got in run_gradient(model, {"a": a[:1], "b": a[:1]}, np.ones((1, 1))):
        assert not got.any()


@pytest.mark.parametrize("form", [lambda model: model, ow.expand], ids=["rule", "expanded"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_minkowski_at_equal_points(form, dtype):
    points, slope = np.array([[1, 2], [4, 6]], dtype), np.array([9, 16]) / 91 ** (2 / 3)
    model = form(cdist_model(dtype, "minkowski", p=3))
    for got in run_gradient(model, {"a": points, "b": points}, np.ones((2, 2), dtype)):
        np.testing.assert_allclose(got, [-slope, slope], rtol=2e-6)


@pytest.mark.parametrize("name", [n for n in exported.NAMES if "torch_dist" in n and "32" in n])
def test_exported_distances_at_equal_points_need_no_fusing_first(name):
    path, feeds = exported.path_of(name), exported.feeds_of(name)
    a, b = feeds.values()
    a[:3] = b[:3]
    [distances] = ow.Session(path).run(None, feeds)
    squared = not np.allclose(distances[-1, -1], np.linalg.norm(a[-1] - b[-1]), rtol=1e-3)
    upstream = np.ones_like(distances)
    expected = by_subtraction(a, b, upstream, "sqeuclidean" if squared else "euclidean")
    backward = ow.gradient(path, list(feeds))
    assert {node.domain for node in backward.graph.node} == {""}
    for got, want in zip(run_gradient(path, feeds, upstream), expected, strict=True):
        np.testing.assert_allclose(got, want.astype(float), atol=1e-5 * float(abs(want).max()))


def test_a_root_whose_argument_can_cross_zero_keeps_its_infinite_slope():
    g = ow.GraphBuilder()
    g.output(g.Sqrt(g.input("x", "float32", [2])), "y")
    [got] = run_gradient(g.model(), {"x": np.float32([0, 4])}, np.ones(2, "float32"))
    assert got.tolist() == [np.inf, 0.25]


def test_float64_bias_gelu_has_float64_constants():
    g = ow.GraphBuilder()
    g.output(g.BiasGelu(g.input("x", "float64", [33]), g.input("bias", "float64", [33])), "y")
    x = np.linspace(-4, 4, 33)
    expected = [float(mpmath.ncdf(z) + z * mpmath.npdf(z)) for z in map(mpmath.mpf, x + 0.125)]
    for got in run_gradient(g.model(), {"x": x, "bias": np.full(33, 0.125)}, np.ones(33)):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-15)
