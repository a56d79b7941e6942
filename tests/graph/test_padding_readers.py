"""What a model does with its tokens after the last block still holds once padding is skipped."""

import numpy as np
import pytest
from support.fusion import assert_close, random
from support.lowering import needs_vectors
from support.models import stock_session
from support.transformers import MASKS

import opwright as ow

pytestmark = needs_vectors
WIDTH = 32
LOW = np.float32(-1e9)


def encoder(read):
    """`read` gets the builder, each block's tokens, and the mask as float32 [batch, length, 1]."""
    g, rng = ow.GraphBuilder(), np.random.default_rng(0)
    ones = np.ones(WIDTH, "float32")
    x = g.LayerNormalization(g.input("x", "float32", ["b", "n", WIDTH]), ones)
    mask = g.input("mask", "float32", ["b", "n"])
    bias = g.Unsqueeze(g.Where(g.Equal(mask, np.float32(0)), np.float32(-3e38), ones[0]), [1, 2])

    def heads(order):
        projected = g.MatMul(x, rng.normal(0, 0.1, (WIDTH, WIDTH)).astype("float32"))
        return g.Transpose(g.Reshape(projected, [0, 0, 2, 16]), perm=order)

    blocks = []
    for _ in range(2):
        weights = g.Softmax(g.Add(g.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), bias))
        mixed = g.Transpose(g.MatMul(weights, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
        x = g.LayerNormalization(g.Add(x, g.Reshape(mixed, [0, 0, WIDTH])), ones)
        blocks.append(x)
    g.output(read(g, blocks, g.Unsqueeze(mask, [2])), "y")
    return g.model()


def is_padding(g, mask):
    return g.Equal(mask, np.float32(0))


def lowering(g, mask):
    return g.Mul(g.Cast(is_padding(g, mask), to=1), LOW)


def greatest(g, tokens):
    return g.ReduceMax(tokens, [1], keepdims=0)


def attended(g, tokens, hide):
    scores = g.MatMul(tokens, np.linspace(-0.3, 0.2, WIDTH, dtype="float32")[:, None])
    return g.ReduceSum(g.Mul(tokens, g.Softmax(hide(scores), axis=1)), [1])


HIDING = {
    "filled": lambda g, h, m: greatest(g, g.Where(is_padding(g, m), LOW, h[-1])),
    "chosen": lambda g, h, m: greatest(g, g.Where(g.Cast(m, to=9), h[-1], LOW)),
    "zeroed and lowered": lambda g, h, m: greatest(g, g.Add(g.Mul(m, h[-1]), lowering(g, m))),
    "two blocks": lambda g, h, m: g.Add(
        *(greatest(g, g.Where(is_padding(g, m), LOW, tokens)) for tokens in h)
    ),
}
LOWERING = {
    "maximum": lambda g, h, m: greatest(g, g.Add(h[-1], lowering(g, m))),
    "weights filled": lambda g, h, m: attended(
        g, h[-1], lambda scores: g.Where(is_padding(g, m), LOW, scores)
    ),
    "weights lowered": lambda g, h, m: attended(
        g, h[-1], lambda scores: g.Add(scores, lowering(g, m))
    ),
}


def feeds_for(mask):
    return {"x": random(*mask.shape, WIDTH), "mask": mask.astype("float32")}


def assert_padding_is_unread(model, session, feeds):
    expected = stock_session(model, optimise=False).run(None, feeds)
    spoilt = np.where(feeds["mask"][..., None], feeds["x"], np.float32("nan"))
    assert_close(session.run(None, feeds | {"x": spoilt}), expected)


@pytest.mark.parametrize("padding", [{}, {"padding": "skip"}], ids=["default", "skip"])
@pytest.mark.parametrize("name", HIDING)
def test_tokens_that_the_model_replaces_are_skipped_and_any_mask_is_right(name, padding):
    model = encoder(HIDING[name])
    session, stock = ow.Session(model, **padding), stock_session(model, optimise=False)
    assert_padding_is_unread(model, session, feeds_for(MASKS["right"]))
    for feeds in map(feeds_for, MASKS.values()):
        assert_close(session.run(None, feeds), stock.run(None, feeds))


@pytest.mark.parametrize("name", LOWERING)
def test_on_request_tokens_that_the_model_lowers_stay_low(name):
    model = encoder(LOWERING[name])
    assert "padding='skip' would" in repr(ow.Session(model).explain())
    session = ow.Session(model, padding="skip")
    for kind in ("right", "left", "holes"):
        assert_padding_is_unread(model, session, feeds_for(MASKS[kind]))


def test_a_second_mask_picks_the_tokens_and_a_scale_for_each_sequence_picks_none():
    def read(g, blocks, mask):
        span, scale = g.input("span", "bool", ["b", "n", 1]), g.input("s", "float32", ["b", 1, 1])
        return greatest(g, g.Mul(g.Where(span, blocks[-1], LOW), scale))

    model, span = encoder(read), MASKS["right"] & MASKS["holes"]
    feeds = feeds_for(MASKS["right"]) | {"span": span[..., None], "s": 3 + random(3, 1, 1)}
    assert_padding_is_unread(model, ow.Session(model), feeds)


def test_on_request_an_output_is_zero_even_if_the_model_fills_it():
    model = encoder(lambda g, h, m: g.Where(is_padding(g, m), LOW, h[-1]))
    [result] = ow.Session(model, padding="skip").run(None, feeds_for(MASKS["right"]))
    np.testing.assert_array_equal(result.any(axis=2), MASKS["right"])


def by_rows(g, tokens, places):
    batch, length = (g.Gather(g.Shape(tokens), np.array(axis)) for axis in (0, 1))
    rows = g.Mul(g.Range(np.array(0), batch, np.array(1)), length)
    return g.Gather(g.Flatten(tokens, axis=2), g.Add(rows, places))


def by_pairs(g, tokens, places):
    rows = g.Range(np.array(0), g.Gather(g.Shape(tokens), np.array(0)), np.array(1))
    return g.GatherND(tokens, g.Concat(*(g.Unsqueeze(v, [1]) for v in (rows, places)), axis=1))


def by_elements(g, tokens, places):
    indices = g.Expand(g.Unsqueeze(g.Cast(places, to=6), [1, 2]), [1, 1, WIDTH])
    return g.GatherElements(tokens, indices, axis=1)


@pytest.mark.parametrize("gather", [by_rows, by_pairs, by_elements])
def test_a_token_at_a_computed_place_is_right_even_if_it_is_padding(gather):
    model = encoder(lambda g, h, m: gather(g, h[-1], g.input("places", "int64", ["b"])))
    session, stock = ow.Session(model), stock_session(model, optimise=False)
    last = MASKS["right"].sum(axis=1) - 1
    assert_padding_is_unread(model, session, feeds_for(MASKS["right"]) | {"places": last})
    runners = session, stock_session(ow.expand(ow.optimize(model)))
    for mask in MASKS.values():
        feeds = feeds_for(mask) | {"places": np.array([-1, 2, 50])[: len(mask)]}
        for runner in runners:
            assert_close(runner.run(None, feeds), stock.run(None, feeds))
    empty = feeds_for(np.ones((0, 5))) | {"places": np.zeros(0, "int64")}
    assert session.run(None, empty)[0].shape == stock.run(None, empty)[0].shape


@pytest.mark.parametrize("gather", [by_rows, by_pairs, by_elements])
def test_a_place_that_the_tokens_decide_stops_the_default(gather):
    def read(g, blocks, mask):
        places = g.ArgMax(g.Gather(blocks[-1], np.array(0), axis=2), axis=1, keepdims=0)
        return gather(g, blocks[-1], places)

    model, feeds = encoder(read), feeds_for(MASKS["right"])
    assert_close(ow.Session(model).run(None, feeds), stock_session(model).run(None, feeds))
    assert "are skipped, and are zero" in repr(ow.Session(model, padding="skip").explain())
