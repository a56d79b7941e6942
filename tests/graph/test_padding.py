"""Skipping padded tokens changes no answer that the model or the user asked for."""

import pickle

import numpy as np
import onnx
import pytest
from support import transformers
from support.fusion import assert_close, random
from support.lowering import needs_vectors
from support.models import stock_session
from support.transformers import MASKS, feeds_with

import opwright as ow

pytestmark = needs_vectors
POOLED = (
    "bert_first_eager_legacy_op17",
    "bert_mean_sdpa_dynamo_op18",
    "bert_mean_sdpa_legacy_op14",
    "encoder_mean_keras2_op15",
)
BY_TOKEN = [
    name
    for name in transformers.NAMES
    if name not in POOLED
    and not any(w in name for w in ("int8", "cache", "clip", "vit", "whisper"))
]


def padding_note(session):
    return next(line for line in repr(session.explain()).splitlines() if line.startswith("Padding"))


@pytest.mark.parametrize("name", POOLED)
def test_pooled_models_skip_by_default_and_any_mask_is_right(name):
    path = transformers.path_of(name)
    session, saved = ow.Session(path), ow.optimize(path)
    assert "are skipped, since they cannot reach an output" in padding_note(session)
    assert "Padding" not in repr(ow.Session(path, disable=["padding"]).explain())
    runners = (
        session,
        stock_session(saved, library=True),
        ow.Session(saved),
        stock_session(ow.expand(saved)),
    )
    for mask in MASKS.values():
        feeds = feeds_with(name, mask)
        expected = stock_session(path, optimise=False).run(None, feeds)
        for runner in runners:
            assert_close(runner.run(None, feeds), expected)


@pytest.mark.parametrize("name", BY_TOKEN)
def test_on_request_padded_places_are_zero_and_the_rest_is_right(name):
    path = transformers.path_of(name)
    assert "padding='skip' would" in padding_note(ow.Session(path))
    session, stock = ow.Session(path, padding="skip"), stock_session(path, optimise=False)
    saved = ow.optimize(path, padding="skip")
    expanded = stock_session(saved if "ortopt" in name else ow.expand(saved), library=True)
    for kind, mask in MASKS.items():
        if "ortopt" in name and kind not in ("right", "none", "one row empty", "all zero"):
            continue  # the file itself takes only the number of tokens from the mask
        feeds = feeds_with(name, mask)
        [expected], [result] = stock.run(None, feeds), session.run(None, feeds)
        share = 1e-2 if "float16" in name else 1e-5
        wanted = np.where(mask[..., None] != 0, expected, 0)
        for got in (result, *expanded.run(None, feeds)):
            np.testing.assert_allclose(
                got, wanted, 0, share * np.nanmax(np.abs(expected), initial=1), err_msg=kind
            )
        assert not result[mask == 0].any()


def test_padded_tokens_are_really_left_out():
    """They embed as NaN here, which attention's products would spread to every token."""
    model = onnx.load(transformers.path_of(POOLED[0]))
    table = next(t for t in model.graph.initializer if "word_embeddings" in t.name)
    spoilt = onnx.numpy_helper.to_array(table).copy()
    spoilt[0] = np.nan
    table.CopyFrom(onnx.numpy_helper.from_array(spoilt, table.name))
    feeds = feeds_with(POOLED[0], MASKS["right"])
    feeds["input_ids"] *= feeds["attention_mask"]
    assert np.isnan(ow.Session(model, disable=["padding"]).run(None, feeds)[0]).any()
    assert np.isfinite(ow.Session(model).run(None, feeds)[0]).all()


def test_another_output_that_shows_every_token_stops_the_default():
    model = onnx.load(transformers.path_of(POOLED[0]))
    norms = [node for node in model.graph.node if node.op_type == "LayerNormalization"]
    model.graph.output.append(onnx.helper.make_tensor_value_info(norms[2].output[0], 1, None))
    session, feeds = ow.Session(model), feeds_with(POOLED[0], MASKS["holes"])
    assert "are computed" in padding_note(session)
    assert_close(session.run(None, feeds), stock_session(model).run(None, feeds))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("vit_eager_legacy_op14", "no mask"), ("llama_cache_sdpa_dynamo_op20", "may mix the tokens")],
)
def test_where_nothing_can_be_skipped_it_says_why(name, reason):
    session = ow.Session(transformers.path_of(name), padding="skip")
    assert reason in padding_note(session)
    np.testing.assert_allclose(
        session.run(None, transformers.feeds_of(name))[0], transformers.output_of(name), atol=1e-4
    )


def test_the_option_travels_with_a_pickle_and_through_the_tools():
    name = "bert_sdpa_legacy_op17"
    path, feeds = transformers.path_of(name), feeds_with(name, MASKS["right"])
    copy = pickle.loads(pickle.dumps(ow.Session(path, padding="skip")))
    assert not copy.run(None, feeds)[0][1, 9:].any()
    assert "are skipped" in repr(ow.compare(path, feeds, padding="skip", repeat=1).routes)
    rows = ow.lab.profile(path, feeds, padding="skip", runs=1).nodes["opwright"]
    assert rows.where(op_type="PackTokens", route="native")
    assert all(
        row.kernel for row in rows if row.op_type.startswith(("Packed", "Block", "Residual"))
    )
    with pytest.raises(ValueError, match="unknown padding 'drop'"):
        ow.Session(path, padding="drop")


def test_a_norm_with_a_scale_for_each_sequence():
    name = "bert_sdpa_legacy_op17"
    model = onnx.load(transformers.path_of(name))
    norm = onnx.parser.parse_node("z = LayerNormalization (y, scale)")
    model.graph.node.append(norm)
    model.graph.input.append(onnx.helper.make_tensor_value_info("scale", 1, ["batch", 1, 32]))
    model.graph.output[0].name = "z"
    feeds = feeds_with(name, MASKS["right"]) | {"scale": random(3, 1, 32)}
    [expected] = stock_session(model).run(None, feeds)
    wanted = np.where(MASKS["right"][..., None], expected, 0)
    assert_close(ow.Session(model, padding="skip").run(None, feeds), [wanted])


def with_two_masks(unfed_first=False):
    g, rng = ow.GraphBuilder(), np.random.default_rng(0)
    x = g.LayerNormalization(g.input("x", "float32", ["b", "n", 32]), np.ones(32, "float32"))
    near, far = (g.input(name, "float32", ["b", 1, "n", "n"]) for name in ("near", "far"))

    def heads(order):
        projected = g.MatMul(x, rng.normal(0, 0.1, (32, 32)).astype("float32"))
        return g.Transpose(g.Reshape(projected, [0, 0, 2, 16]), perm=order)

    square = g.Expand(np.float32(-np.inf), g.Gather(g.Shape(x), np.array([1, 1])))
    for mask in (g.Trilu(square, np.array(1)) if unfed_first else near, far, near):
        weights = g.Softmax(g.Add(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), mask))
        mixed = g.Transpose(g.MatMul(weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = g.Add(x, g.Reshape(mixed, [0, 0, 32]))
    g.output(g.Gather(x, np.array(0), axis=1), "y")
    return g.model()


def as_mask(seen):
    return np.where(seen, 0, -np.inf).astype("float32")[:, None]


@pytest.mark.parametrize("unfed_first", [False, True])
def test_layers_with_different_masks_skip_by_default(unfed_first):
    model, x, places = with_two_masks(unfed_first), random(2, 12, 32), np.arange(12)
    real = (np.array([[7], [3]]) > places)[:, None]
    window = (np.abs(places - places[:, None]) <= 2) & real | np.eye(12, dtype=bool)
    feeds = {"x": x, "near": as_mask(window), "far": as_mask(real.repeat(12, 1))}
    expected = stock_session(model).run(None, feeds)
    x[~real[:, 0]] = np.nan
    assert_close(ow.Session(model).run(None, feeds), expected)


def test_two_masks_that_lead_ever_further_are_right():
    model, rng = with_two_masks(), np.random.default_rng(0)
    session, stock = ow.Session(model), stock_session(model)
    assert "are skipped" in padding_note(session)
    # Each query sees one key, which is seldom itself.
    near, far = map(as_mask, rng.integers(0, 12, (2, 40, 12, 1)) == np.arange(12))
    feeds = {"x": random(40, 12, 32), "near": near, "far": far}
    assert_close(session.run(None, feeds), stock.run(None, feeds))
