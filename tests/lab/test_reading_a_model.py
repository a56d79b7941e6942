"""What makes a large model readable: the summary, the folded drawing, and the profile's advice."""

import time

import numpy as np
import pytest
from support import transformers

import opwright as ow
from opwright import lab
from opwright.graph.explanation import Explanation, Route
from opwright.lab.advice import busy_warning
from opwright.measure.profiles import _table
from opwright.measure.timing import Timing


@pytest.mark.parametrize("name", ["bert_eager_legacy_op14", "llama_cache_sdpa_dynamo_op20"])
def test_the_summary_counts_every_row_and_shows_first(name):
    routes = ow.Session(transformers.path_of(name)).explain()
    summary, html = routes.summary(), routes._repr_html_()
    assert sum(group.nodes for group in summary) == len(routes) > 3 * len(summary)
    assert html.startswith(summary._repr_html_())
    assert html.partition("<details>")[2].count("<tr>") == len(routes) + 1


def test_the_summary_of_any_model_is_one_screen():
    rows = [
        Route(f"n{i}", f"Op{i % 70}", "onnxruntime", None, f"reason {i % 90}") for i in range(900)
    ]
    summary = Explanation(rows).summary()
    assert len(summary) <= 20 and sum(group.nodes for group in summary) == 900


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_a_repeated_block_is_drawn_once():
    g = ow.GraphBuilder()
    x = g.Abs(g.input("x", "float32", ["n", 4]))
    for _ in range(12):
        x = g.Add(x, g.Reshape(g.Sin(g.Relu(g.Neg(x))), g.Shape(x)))
    g.output(g.Exp(x))
    drawn = texts(lab.draw(g.model()))
    assert [drawn.count(word) for word in ("Abs", "Relu", "Exp", "Shape")] == [1, 1, 1, 0]
    assert {"11 more of that block", "5 nodes each", "74 nodes, folded"} <= set(drawn)
    assert texts(lab.draw(g.model(), most_nodes=80, fold=False)).count("Relu") == 12


def test_an_exported_transformer_is_drawn_to_its_end():
    drawn = texts(lab.draw(transformers.path_of("bert_sdpa_legacy_op17")))
    assert drawn.count("Softmax") == 1 and "1 more of that block" in drawn
    assert drawn[0].endswith("folded")


def test_a_nodes_time_is_its_median_over_the_runs():
    arguments = {
        "op_name": "Gemm",
        "input_type_shape": [{"float": [7, 3]}],
        "output_type_shape": [{"float": [3, 5]}],
    }
    events = [
        {"name": "a", "run": run, "own": own, "args": arguments}
        for run, own in enumerate([10, 9000, 12])
    ]
    [row] = _table(events, (), 3)
    assert (row.seconds, row.multiply_adds) == (pytest.approx(12e-6), 3 * 5 * 7)


def test_products_get_a_share_of_peak_and_the_advice_comes_last():
    g = ow.GraphBuilder()
    x = g.input("x", "float32", [4, 100, 512])
    g.output(g.Neg(g.MatMul(x, np.ones((512, 512), "float32"), name="product")))
    found = lab.profile(g.model())
    for rows in found.nodes.values():
        [product] = (row for row in rows if row.share_of_peak)
        assert product.multiply_adds == 400 * 512 * 512 and product.peak.endswith("% of peak")
    assert "Matrix products take" in " ".join(found.advice)
    assert repr(found).splitlines()[-1].startswith("Advice: ")


def test_a_busy_machine_is_noticed(monkeypatch):
    steady, uneven = ({"opwright": Timing.of(samples)} for samples in ([1, 1, 1], [1, 2, 3]))
    monkeypatch.setattr(time, "thread_time", time.perf_counter)
    assert not list(busy_warning(steady)) and list(busy_warning(uneven))
    monkeypatch.setattr(time, "thread_time", lambda: time.perf_counter() / 3)
    assert "This machine is busy" in next(busy_warning(steady))


def test_the_median_is_labelled_at_the_median():
    figure = lab.plot_latency({"opwright": Timing.of([1e-3, 2e-3, 9e-3])})
    [label] = figure.axes[0].texts
    assert (label.get_text(), label.xy[0]) == ("median 2 ms", pytest.approx(2))


def test_the_explorers_take_a_file_and_its_inputs(tmp_path):
    name = "bert_sdpa_legacy_op17"
    np.savez(tmp_path / "inputs.npz", **transformers.feeds_of(name))
    explorer = lab.trace_explorer(precision="int8")
    assert explorer.results == ["Type the path of an ONNX file."]
    explorer.controls["model"].value = str(transformers.path_of(name))
    explorer.controls["inputs"].value = str(tmp_path / "inputs.npz")
    expected = ow.trace(transformers.path_of(name), transformers.feeds_of(name), precision="int8")
    assert explorer.controls["value"].value == expected.worst.value
    assert explorer.results[1][0].own_error == expected.worst.own_error
    explorer = lab.tradeoff_explorer()
    explorer.controls["budget"].value = "little"
    assert "a budget is a number" in explorer.error
