import sys

import numpy as np
import pytest
from support import transformers

import opwright as ow
from opwright.cli import main
from opwright.measure.output_errors import output_error, suited_measure
from opwright.output.style import render

QUICK = {"memory": False, "repeat": 1}
RNG = np.random.default_rng(0)
WEIGHTS = [RNG.standard_normal((128, 128), "float32") / 11 for _ in range(4)]
# The first layer's output has an outlier that the second ignores, and that coarsens its input.
WEIGHTS[0][:, 0] *= 300
WEIGHTS[1][0] = 0
FEEDS = {"x": RNG.standard_normal((50, 128), "float32")}


@pytest.fixture(scope="module")
def model():
    g = ow.GraphBuilder()
    x = g.input("x", "float32", ["n", 128])
    for index, weights in enumerate(WEIGHTS):
        x = g.MatMul(x, weights, name=f"layer{index}")
    g.output(x, "embedding")
    return g.model()


def cosine_error(model, **options):
    found = ow.Session(model, **options).run(None, FEEDS)[0].astype("f8")
    exact = np.linalg.multi_dot([FEEDS["x"].astype("f8"), *WEIGHTS])
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(exact, axis=1)
    return np.mean(1 - (found * exact).sum(axis=1) / lengths)


def test_each_precision_has_its_speed_memory_and_error(model):
    rows = ow.tradeoffs(model, FEEDS, 1, repeat=1)
    assert [row.name for row in rows] == ["onnxruntime", "exact", "fp16", "bf16", "int8"]
    for row in rows[1:]:
        assert row.error == pytest.approx(cosine_error(model, **row.options), rel=1e-3, abs=1e-14)
        assert row.speedup == rows[0].latency / row.latency
        assert row.memory > 0 if sys.platform == "linux" else row.memory is None
    assert "mean cosine distance" in repr(rows) and render(rows.plot(), "png")


def test_a_budget_keeps_the_worst_node_exact(model):
    assert cosine_error(model, precision="int8") > 1e-2
    result = ow.tradeoffs(model, FEEDS, 1, budget=1e-3, **QUICK)
    assert result[-1].options == {"precision": "int8", "keep_exact": ["layer1"]}
    assert 1e-6 < cosine_error(model, **result[-1].options) <= 1e-3
    assert cosine_error(model, **result.options) <= 1e-3


def test_a_budget_that_nothing_meets(model):
    result = ow.tradeoffs(model, FEEDS, 1, budget=0, **QUICK)
    assert result.best is None and "No options meet" in repr(result)
    with pytest.raises(ValueError, match="No options meet a budget of 0"):
        ow.Session(model, **result.options)


def test_your_own_error(model):
    def first_value(outputs, reference):
        return abs(outputs[0][0, 0] - reference[0][0, 0])

    rows = ow.tradeoffs(model, FEEDS, error=first_value, **QUICK)
    exact = np.linalg.multi_dot([FEEDS["x"].astype("f8"), *WEIGHTS])
    found = ow.Session(model, precision="int8").run(None, FEEDS)
    assert rows[-1].error == pytest.approx(first_value(found, [exact]))


def test_padding_gets_rows_only_where_it_can_be_skipped_and_is_no_error():
    def rows_of(name):
        found = ow.tradeoffs(transformers.path_of(name), transformers.feeds_of(name), 1, **QUICK)
        return {row.name: row for row in found}

    assert rows_of("bert_sdpa_legacy_op17")["exact + skip"].error < 1e-11
    assert "exact + skip" not in rows_of("bert_mean_sdpa_legacy_op14")


@pytest.mark.parametrize(
    ("name", "found", "exact", "measure", "error"),
    [
        ("label", np.array(["a", "b"], object), np.array(["a", "c"], object), "labels", 0.5),
        ("logits", np.array([[1.0, 2], [3, 2]]), np.array([[0.0, 5], [1, 2]]), "labels", 0.5),
        ("probability", [{0: 0.4, 1: 0.6}], [{0: 0.6, 1: 0.4}], "labels", 1),
        ("logits", np.array([[3.0], [5]]), np.array([[3.0], [4]]), "relative", 0.2),
        ("hidden", np.eye(2, 16), np.eye(2, 16)[[0, 0]] * 3, "cosine", 0.5),
        ("hidden", np.full((1, 16), np.nan), np.ones((1, 16)), "cosine", np.inf),
    ],
)
def test_the_measure_suits_the_output(name, found, exact, measure, error):
    assert suited_measure(name, exact) == measure
    assert output_error(measure, found, exact) == pytest.approx(error)


def test_mistakes(model):
    with pytest.raises(TypeError, match="every precision itself"):
        ow.tradeoffs(model, FEEDS, precision="int8")
    with pytest.raises(ValueError, match="budget must be 0 or more"):
        ow.tradeoffs(model, FEEDS, budget=float("nan"))
    with pytest.raises(ValueError, match="one of cosine, labels, relative"):
        ow.tradeoffs(model, FEEDS, error="l2")


def test_the_command(capsys):
    path = str(transformers.path_of("vit_sdpa_legacy_op17"))
    quick = ["--no-memory", "--repeat", "1", "--error", "relative"]
    assert main(["tradeoffs", path, "--budget", "1e-5", *quick]) == 0
    assert "choose exact: {'precision': 'exact'}" in capsys.readouterr().out
    assert main(["tradeoffs", path, "--budget", "0", *quick]) == 1
