"""Blocks as PyTorch's MultiheadAttention is exported: [length, batch, width] inside."""

import numpy as np
import pytest
from support.fusion import assert_close, random
from support.lowering import families, needs_vectors
from support.models import stock_session
from support.transformers import MASKS

import opwright as ow

pytestmark = needs_vectors
WIDTH = 32


def encoder(read, sizes=("n", "b"), between=lambda g, x: x):
    g, rng = ow.GraphBuilder(), np.random.default_rng(0)
    x, ones = g.input("x", "float32", [*sizes, WIDTH]), np.ones(WIDTH, "float32")
    hidden = g.Equal(g.input("mask", "float32", sizes[::-1]), np.float32(0))
    bias = g.Unsqueeze(g.Where(hidden, np.float32(-3e38), np.float32(0)), [1, 2])
    shape = g.Shape(x)
    for _ in range(2):
        qkv = g.MatMul(x, rng.normal(0, 0.03, (WIDTH, 3 * WIDTH)).astype("float32"))
        stack = g.Transpose(g.Reshape(qkv, [0, 0, 3, WIDTH]), perm=[2, 0, 1, 3])
        k, q, v = (
            g.Transpose(g.Reshape(g.Gather(stack, np.array(part)), [0, 0, 2, 16]), perm=order)
            for part, order in enumerate(([1, 2, 3, 0], [1, 2, 0, 3], [1, 2, 0, 3]))
        )
        heads = g.MatMul(g.Softmax(g.Add(g.MatMul(q, k), bias)), v)
        rows = g.Reshape(g.Transpose(heads, perm=[2, 0, 1, 3]), [-1, WIDTH])
        rows = g.Gemm(rows, rng.normal(0, 0.1, (WIDTH, WIDTH)).astype("float32"))
        x = between(g, g.LayerNormalization(g.Add(x, g.Reshape(rows, shape)), ones))
    g.output(read(g, x, rows), "y")
    return g.model()


def first_token(g, tokens, rows):
    return g.Gather(tokens, np.array(0))


def batch_first_layer(g, x):
    turned = g.MatMul(g.Transpose(x, perm=[1, 0, 2]), random(WIDTH, WIDTH) / 20)
    return g.Transpose(turned, perm=[1, 0, 2])


def with_positions(g, x):
    length = g.Gather(g.Shape(x), np.array([0]))
    return g.Add(x, g.Slice(random(70, 1, WIDTH), [0], length))


def feeds_for(mask):
    return {"x": random(*mask.T.shape, WIDTH), "mask": mask.astype("float32")}


def first_of_batch_first(g, tokens, rows):
    return g.Gather(g.Transpose(tokens, perm=[1, 0, 2]), np.array(0), axis=1)


@pytest.mark.parametrize(
    "options",
    [
        {"read": first_token},
        {"read": first_token, "sizes": (70, 3)},
        {"read": first_of_batch_first, "between": batch_first_layer},
    ],
    ids=["open", "fixed", "batch first around attention"],
)
def test_the_first_token_skips_padding_with_nothing_transposed(options):
    model, feeds = encoder(**options), feeds_for(MASKS["right"])
    session, expected = ow.Session(model), stock_session(model).run(None, feeds)
    assert families(session)["attention"] == 2 and "Transpose" not in families(session)
    feeds["x"][~MASKS["right"].T] = np.nan
    assert_close(session.run(None, feeds), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"read": first_token},
        {"read": first_token, "between": with_positions},
        {"read": lambda g, tokens, rows: tokens},
        {"read": lambda g, tokens, rows: g.Gather(tokens, np.array([0, 1]))},
        {"read": lambda g, tokens, rows: rows},
    ],
    ids=["first", "positions", "all", "two", "merged"],
)
def test_any_mask_is_right(options):
    model = encoder(**options)
    stock = stock_session(model, optimise=False)
    runners = ow.Session(model), stock_session(ow.expand(ow.optimize(model)))
    for feeds in map(feeds_for, MASKS.values()):
        for runner in runners:
            assert_close(runner.run(None, feeds), stock.run(None, feeds))


def test_as_many_sequences_as_tokens():
    model = encoder(first_token, (5, 5), batch_first_layer)
    feeds = feeds_for(np.tri(5))
    assert_close(ow.Session(model).run(None, feeds), stock_session(model).run(None, feeds))


def test_on_request_every_token_comes_back_with_the_length_first():
    model, feeds = encoder(lambda g, tokens, rows: tokens), feeds_for(MASKS["holes"])
    [expected] = stock_session(model).run(None, feeds)
    wanted = np.where(MASKS["holes"].T[..., None], expected, 0)
    assert_close(ow.Session(model, padding="skip").run(None, feeds), [wanted])
