import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import transformers

import opwright as ow
from opwright.cli import main
from opwright.output.style import render

CITY = Path(__file__).parents[1] / "data/models/skl_knn_classifier_latlon_cdist_float32.onnx"
RUNTIMES = ["opwright", "onnxruntime"]


def chain(build, dtype="float32"):
    g = ow.GraphBuilder()
    g.output(build(g, g.input("x", dtype, ["n", 64])), "y")
    return g.model()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def test_it_names_onnxruntimes_cdist_on_city_coordinates():
    feeds = {"X": np.load(CITY.with_suffix(".npz"))["in_X"].astype("float32")}
    stock, ours = (ow.trace(CITY, feeds, runtime=runtime) for runtime in RUNTIMES[::-1])
    assert stock.worst.op_type == "CDist" and stock.worst.own_error > 1e-2
    # What follows is wrong too, but through no fault of its own.
    [indices] = (row for row in stock.where(op_type="TopK") if np.isnan(row.largest))
    assert indices.error > 0.5 and indices.own_error == 0
    assert max(row.error for row in ours) < 1e-6


def test_errors_are_those_that_float64_shows():
    weights = [normal(64, 64, seed=seed) for seed in (1, 2)]
    model = chain(
        lambda g, x: g.MatMul(
            g.Sin(g.MatMul(x, weights[0], name="a"), name="b"), weights[1], name="c"
        )
    )
    x = normal(40, 64)
    rows = ow.trace(model, {"x": x}, precision="fp16", keep_exact=["c"])
    first, rounded = (x.astype("f8") @ w for w in (weights[0], weights[0].astype("f2")))
    pairs = [(rounded, first), (np.sin(rounded), np.sin(first))]
    pairs.append(tuple(value @ weights[1] for value in pairs[1]))
    expected = [np.linalg.norm(found - exact) / np.linalg.norm(exact) for found, exact in pairs]
    assert [row.node for row in rows] == ["a", "b", "c"] and rows[-1].value == "y"
    np.testing.assert_allclose([row.error for row in rows], expected, rtol=1e-2)
    assert rows.worst is rows[0] and rows[0].own_error == rows[0].error
    assert max(row.own_error for row in rows[1:]) < 1e-6


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_it_marks_the_first_infinity_and_what_float16_could_not_hold(runtime):
    def build(g, x):
        masked = g.Where(g.Less(x, 0), -np.inf, x, name="mask")
        large = g.Exp(g.Mul(masked, 5), name="large")
        return g.Sin(g.Exp(large, name="beyond"), name="nan")

    rows = ow.trace(chain(build), {"x": normal(9, 64)}, runtime=runtime)
    assert rows.first_non_finite.node == "beyond"
    assert rows.where(overflows_float16=True)[0].node == "large"
    assert "The first NaN or infinity is in" in repr(rows)
    assert render(rows.plot("nan"), "png")


@pytest.mark.parametrize("name", transformers.NAMES)
def test_every_surviving_value_of_a_transformer_is_the_one_it_is_named_after(name):
    rows = ow.trace(transformers.path_of(name), transformers.feeds_of(name), threads=1)
    assert len(rows) > 10 and rows.first_non_finite is None
    assert max(row.error for row in rows) < (1e-3 if "float16" in name else 2e-6)


def test_it_takes_python_kernels_and_skipped_padding():
    name = "bert_mean_sdpa_legacy_op14"
    with ow.register_backend("wrong", "Clip", "float32", lambda x, *limits: 2 * x):
        rows = ow.trace(transformers.path_of(name), transformers.feeds_of(name), padding="skip")
    assert (rows.worst.op_type, rows.worst.own_error) == ("Clip", 1)
    assert rows.where(op_type="Softmax")


def test_its_memory_does_not_grow_with_the_depth():
    def peak(depth):
        def build(g, x):
            for _ in range(depth):
                x = g.Sin(x)
            return x

        model, x = chain(build), normal(8192, 64)
        tracemalloc.start()
        ow.trace(model, {"x": x})
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(2)
    assert peak(40) < 1.3 * peak(4)


def test_names_stay_text():
    name = "<b>$\\bad{$"
    rows = ow.trace(chain(lambda g, x: g.Exp(x, name=name)))
    assert "<b>" not in rows._repr_html_() and render(rows.plot(name), "png")


def test_mistakes():
    model = chain(lambda g, x: g.Exp(x))
    with pytest.raises(ValueError, match="runtime must be"):
        ow.trace(model, runtime="torch")
    with pytest.raises(ValueError, match="none of opwright's options: precision"):
        ow.trace(model, runtime="onnxruntime", precision="int8")
    with pytest.raises(ValueError, match="no value or node 'z'"):
        ow.trace(model).plot("z")


def test_the_command(capsys, tmp_path):
    arguments = ["--inputs", str(CITY.with_suffix(".npz")), "--plot", str(tmp_path / "a.png")]
    assert main(["trace", str(CITY), "--runtime", "onnxruntime", *arguments]) == 0
    lines = capsys.readouterr().out.splitlines()
    header = next(i for i, line in enumerate(lines) if line.startswith("value"))
    assert "CDist" in lines[header + 1] and (tmp_path / "a.png").stat().st_size
