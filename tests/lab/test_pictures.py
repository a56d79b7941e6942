from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.patches import FancyBboxPatch, PathPatch

import opwright as ow
from opwright import lab
from opwright.bench import Timing
from opwright.lab.layout import lay_out

MODELS = Path(__file__).parents[1] / "data" / "models"


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def patches(figure, kind):
    return [patch for patch in figure.axes[0].patches if type(patch) is kind]


def chain(length, name="x"):
    g = ow.GraphBuilder()
    value = g.input(name, "float32", [2])
    for _ in range(length):
        value = g.Neg(value)
    g.output(value, "y")
    return g.model()


@pytest.mark.parametrize("seed", range(20))
def test_edges_go_down_a_row_at_a_time_and_pass_through_no_box(seed):
    rng = np.random.default_rng(seed)
    widths = rng.uniform(0.5, 2, 25)
    edges = [pair for pair in combinations(range(25), 2) if rng.random() < 0.1]
    layout = lay_out(widths, edges)
    boxes = [(x, row, width) for (x, row), width in zip(layout.centres, widths, strict=True)]
    lanes = {(x, row, 0) for path in layout.paths for x, row in path[1:-1]}
    for (x, row, width), (other_x, other_row, other_width) in combinations([*boxes, *lanes], 2):
        assert row != other_row or abs(x - other_x) > (width + other_width) / 2
    for (source, target), path in zip(edges, layout.paths, strict=True):
        assert (path[0], path[-1]) == (layout.centres[source], layout.centres[target])
        assert set(np.diff([row for _, row in path])) == {1}


def test_a_drawing_has_each_node_edge_constant_and_shape():
    g = ow.GraphBuilder()
    x = g.input("x", "float32", ["m", 8])
    g.output(g.Mul(g.CDist(x, g.Relu(x, name="odd")), 0.25), "y")
    figure = lab.draw(g.model(), highlight="odd")
    assert {"3 nodes", "x", "float32 [m, 8]", "CDist", "0.25 → [m, m]", "y"} <= set(texts(figure))
    assert len(patches(figure, PathPatch)) == 5
    _, relu, cdist, mul, _ = (to_hex(p.get_facecolor()) for p in patches(figure, FancyBboxPatch))
    assert cdist == lab.COLOURS["opwright"].lower() and len({relu, cdist, mul}) == 3


@pytest.mark.parametrize(
    "name", ["skl_knn_classifier_wine_default_float32", "torch_dist_cdist_big_dynamo_op20_float16"]
)
def test_an_exported_models_labels_fit_their_boxes(name):
    figure = lab.draw(MODELS / f"{name}.onnx")
    figure.draw_without_rendering()
    labels = figure.axes[0].texts[1:]
    for index, box in enumerate(patches(figure, FancyBboxPatch)):
        for label in labels[2 * index : 2 * index + 2]:
            assert label.get_window_extent().width < box.get_window_extent().width


def test_a_long_graph_is_cut_and_says_so():
    figure = lab.draw({"long": chain(70)}, most_nodes=5, fold=False)
    assert texts(figure)[0] == "long: the first 5 of 70 nodes"
    assert texts(figure).count("Neg") == 5


def test_users_text_is_not_read_as_a_formula():
    name, timing = "$\\nope$", Timing.of([1e-3, 2e-3])
    points = np.eye(2)
    for figure in (
        lab.draw({name: chain(1, name)}),
        lab.plot_latency({name: timing}, name),
        lab.plot_tradeoff({name: (timing, 0), "b": (timing, np.nan)}, name, name, {name: name}),
        lab.plot_memory({name: ow.peak_memory(chain(2))}),
        lab.plot_decisions({name: lambda x: [name] * len(x)}, points, [name, "b"], (name, name)),
    ):
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_the_memory_plots_bars_reach_each_nodes_live_bytes():
    estimate = ow.peak_memory(chain(3))
    _, made = lab.plot_memory({"chain": estimate}).axes[0].containers
    assert [bar.get_y() + bar.get_height() for bar in made] == [16, 24, 24]


def test_a_decision_map_puts_each_answer_where_it_was_given():
    points = np.array([[0, 10], [4, 10], [0, 12], [4, 12]], "float32")
    classifiers = {"east": lambda x: x[:, 0] > 1, "north": lambda x: x[:, 1] > 11}
    east, north = lab.plot_decisions(classifiers, points, points[:, 0] > 1).axes
    assert "100%" in east.get_title("left") and "50%" in north.get_title("left")
    assert list(east.images[0].get_extent()) == [0, 4, 10, 12] and east.images[0].origin == "lower"
    assert east.images[0].get_array()[:, -1].all() and east.images[0].get_array().mean() == 0.75
    assert north.images[0].get_array()[-1].all() and not north.images[0].get_array()[0].any()


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: lab.draw({}), "no models"),
        (lambda: lab.draw(b"hello"), "not an ONNX model"),
        (lambda: lab.plot_latency({}), "no timings"),
        (lambda: lab.plot_memory(ow.peak_memory(chain(1))), "must be a dict"),
        (lambda: lab.plot_decisions({"a": len}, np.ones((3, 3)), [0, 1, 2]), r"\[n, 2\]"),
    ],
)
def test_bad_arguments_name_their_cause(call, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        call()
