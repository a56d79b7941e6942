"""A mask of -10000 hides padding by default, unless the weights let a score outweigh it."""

import numpy as np
import pytest
from support.fusion import Snippet, floats, ints, random
from support.lowering import checked_session, needs_vectors

import opwright as ow

pytestmark = needs_vectors
WIDTH = 32
ROW = np.resize(floats([1, -1]), WIDTH)  # which a norm leaves as it is
HEADS = "{0}p = MatMul(x, w{0}) {0}r = Reshape({0}p, heads) {0} = Transpose<perm = {1}>({0}r) "
BLOCK = (
    HEADS.format("q", [0, 2, 1, 3])
    + HEADS.format("k", [0, 2, 3, 1])
    + HEADS.format("v", [0, 2, 1, 3])
    + """s = MatMul(q, k) t = Mul(s, half) f = Cast<to = 1>(mask) g = Sub(one, f) h = Mul(g, low)
    wide = Unsqueeze(h, middle) m = Add(t, wide) w = Softmax(m) o = MatMul(w, v)
    turned = Transpose<perm = [0, 2, 1, 3]>(o) tokens = Reshape(turned, merged)
    y = Gather<axis = 1>(tokens, first)"""
)
# Each gives ROW for token 0 and -ROW for token 1, times that number.
SOURCES = {
    "a norm": ("e = Gather(table, ids) x = LayerNormalization(e, threes)", 3),
    "a table": ("x = Gather(table, ids)", 1),
    "a sum": ("e = Gather(table, ids) d = Mul(e, half) x = Add(e, d)", 1.5),
    "a projection": ("e = Gather(table, ids) x = MatMul(e, doubling)", 2),
}


def block(source, size, spread):
    """In its second head, the padded token's score lies `spread` above the other's."""
    projection = np.zeros((WIDTH, WIDTH), "float32")
    projection[:, -1] = ROW * spread**0.5 / (WIDTH * size)
    return Snippet(
        f"{source} {BLOCK}",
        {"ids": ints([0, 1]), "mask": ints([1, 0])},
        {"wq": projection, "wk": -projection, "wv": random(WIDTH, WIDTH)}
        | {"table": np.stack([ROW, -ROW]), "threes": np.full(WIDTH, 3, "float32")}
        | {"doubling": 2 * np.eye(WIDTH, dtype="float32"), "heads": ints(0, 0, 2, 16)}
        | {"half": floats(0.5), "one": floats(1), "low": floats(-10000), "first": np.array(0)}
        | {"middle": ints(1, 2), "merged": ints(0, 0, WIDTH)},
        declared={"ids": "b, n", "mask": "b, n"},
    )


def assert_attends_to(session, snippet, size, padded):
    expected = size * ROW.astype("float64") @ snippet.constants["wv"]
    expected[16:] *= -1 if padded else 1
    [result] = session.run(None, snippet.feeds)
    np.testing.assert_allclose(result[0], expected, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", SOURCES)
def test_skipped_where_no_input_can_outweigh_the_mask(name):
    snippet = block(*SOURCES[name], spread=8000)
    session = checked_session(snippet)
    assert "are skipped, since they cannot reach an output" in repr(session.explain())
    assert_attends_to(session, snippet, SOURCES[name][1], padded=False)


@pytest.mark.parametrize("name", SOURCES)
def test_computed_where_one_can(name):
    snippet = block(*SOURCES[name], spread=10100)
    session = checked_session(snippet)
    assert "by only 10000" in session.explain().notes[-1]
    assert_attends_to(session, snippet, SOURCES[name][1], padded=True)
    asked = ow.Session(snippet.model(), padding="skip")
    assert_attends_to(asked, snippet, SOURCES[name][1], padded=False)


def test_the_padded_token_is_really_left_out():
    snippet = block("e = Gather(table, ids) x = LayerNormalization(e, threes)", 3, spread=8000)
    snippet = snippet.but(constants={"table": np.stack([ROW, ROW * np.nan])})
    assert_attends_to(ow.Session(snippet.model()), snippet, 3, padded=False)


def test_a_weaker_mask_on_one_run_is_still_right():
    """A mask of 0.5 lowers the score by 5000, which these weights do outweigh."""
    snippet = block(*SOURCES["a norm"], spread=8000).but(feeds={"mask": floats([[1, 0.5]])})
    assert_attends_to(ow.Session(snippet.model()), snippet, 3, padded=True)


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("x = LayerNormalization(given, threes, far)", {"constants": {"far": ROW * 99}}),
        ("x = LayerNormalization(given, free)", {"feeds": {"free": ROW}}),
        ("x = Identity(given)", {}),
    ],
    ids=["a large bias", "a scale that is fed", "no norm"],
)
def test_what_may_make_the_queries_long(source, changes):
    snippet = block(source, 3, spread=1000).but(feeds={"given": floats([[ROW, -ROW]])})
    snippet = snippet.but(**changes, declared={**snippet.declared, "given": "b, n, 32"})
    assert "by only 10000" in checked_session(snippet).explain().notes[-1]


def test_a_filled_score_is_held_against_what_all_keys_share():
    """The bias lowers each visible score alike, until the number that fills the others wins."""
    snippet = block(*SOURCES["a norm"], spread=100).but(
        ("m = Add(t, wide)", "keep = Equal(wide, zero) m = Where(keep, t, low)"),
        ("kp = MatMul(x, wk)", "k0 = MatMul(x, wk) kp = Add(k0, shared)"),
        constants={"zero": floats(0), "shared": floats([0] * 31 + [-3000])},
    )
    assert_attends_to(checked_session(snippet), snippet, 3, padded=True)
