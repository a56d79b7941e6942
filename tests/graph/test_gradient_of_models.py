"""Gradients through whole transformers, and the rules that those need."""

import numpy as np
import onnx
import pytest
from support import transformers

import opwright as ow
from opwright import lab


def slope_and_difference(model, feeds, wrt, step):
    """Along one random direction of an initializer, and for one random weighting of the output."""
    rng, output = np.random.default_rng(0), model.graph.output[0].name
    upstream = rng.standard_normal(ow.Session(model).run([output], feeds)[0].shape, "float32")
    backward = ow.gradient(model, wrt, output)
    onnx.checker.check_model(backward)
    [gradient] = ow.Session(backward).run(None, {**feeds, f"grad_{output}": upstream})
    # Mostly uphill, so that the change stands clear of float32's rounding.
    direction = (
        rng.uniform(0.5, 1.5, gradient.shape).astype("f4") * gradient / np.abs(gradient).max()
    )
    [table] = (tensor for tensor in model.graph.initializer if tensor.name == wrt)
    start, scores = onnx.numpy_helper.to_array(table), []
    for sign in (1, -1):
        table.CopyFrom(onnx.numpy_helper.from_array(start + sign * step * direction, wrt))
        scores.append(np.vdot(ow.Session(model).run([output], feeds)[0].astype("f8"), upstream))
    return np.vdot(gradient.astype("f8"), direction), (scores[0] - scores[1]) / (2 * step)


def word_table(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    gathers = (n for n in model.graph.node if n.op_type == "Gather" and n.input[0] in constants)
    return next(
        node.input[0] for node in gathers if len(node.input) > 1 and "mask" not in node.input[0]
    )


@pytest.mark.parametrize(
    "name",
    [
        "bert_eager_legacy_op14",
        "bert_first_eager_legacy_op17",
        "bert_mean_sdpa_dynamo_op18",
        "bert_sdpa_dynamo_op23",
        "distilbert_eager_legacy_op14",
        "gpt2_eager_legacy_op14",
        "llama_sdpa_dynamo_op20",
        "mpnet_eager_legacy_op14",
    ],
)
def test_an_exported_transformer(name):
    model = onnx.load(transformers.path_of(name))
    slope, difference = slope_and_difference(
        model, transformers.feeds_of(name), word_table(model), 1e-3
    )
    assert slope == pytest.approx(difference, rel=2e-3) and slope > 0


def test_minilm_whose_opset_is_11():
    if not (minilm := lab.fetch_minilm()):
        pytest.skip(minilm.problem)
    model, feeds = onnx.load(minilm.model), minilm.tokenize(["the cat saw the dog", "no"])
    assert model.opset_import[0].version == 11
    slope, difference = slope_and_difference(model, feeds, word_table(model), 5e-5)
    assert slope == pytest.approx(difference, rel=2e-3) and slope > 0


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("indices", [2, [1, 1, -1], [[0, 2], [2, 2]], []])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_adds_up_what_was_taken_twice(axis, indices, opset):
    x, indices = np.zeros((3, 4, 5)), np.array(indices, "int64")
    g = ow.GraphBuilder(opset)
    g.output(g.Gather(g.input("x", "float64", ["a", "b", "c"]), indices, axis=axis), "y")
    upstream = np.random.default_rng(0).normal(size=np.take(x, indices, axis).shape)
    expected = np.zeros(x.size)
    np.add.at(expected, np.take(np.arange(x.size).reshape(x.shape), indices, axis), upstream)
    [found] = ow.Session(ow.gradient(g.model(), "x")).run(None, {"x": x, "grad_y": upstream})
    np.testing.assert_allclose(found, expected.reshape(x.shape), atol=1e-15, strict=True)


@pytest.mark.parametrize(
    ("op_type", "indices", "expected"),
    [
        ("GatherElements", [[1, 0], [1, 1]], [[0, 2], [1 + 4, 8]]),
        ("GatherND", [[1], [1]], [[0, 0], [1 + 4, 2 + 8]]),
    ],
)
def test_the_other_gathers(op_type, indices, expected):
    g = ow.GraphBuilder()
    g.output(*g.node(op_type, g.input("x", "float32", [2, 2]), np.array(indices)), "y")
    feeds = {"x": np.ones((2, 2), "f4"), "grad_y": np.float32([[1, 2], [4, 8]])}
    assert ow.Session(ow.gradient(g.model(), "x")).run(None, feeds)[0].tolist() == expected


def test_an_old_softmax_keeps_its_meaning():
    g = ow.GraphBuilder(11)
    g.output(g.Softmax(g.input("x", "float64", [2, 3, 4]), axis=1), "y")
    x, upstream = np.random.default_rng(0).normal(size=(2, 2, 3, 4))
    y = np.exp(x) / np.exp(x).sum(axis=(1, 2), keepdims=True)
    [found] = ow.Session(ow.gradient(g.model(), "x")).run(None, {"x": x, "grad_y": upstream})
    np.testing.assert_allclose(found, y * (upstream - (upstream * y).sum((1, 2), keepdims=True)))
