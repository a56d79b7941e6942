"""Attention as transformers 4 spells it for BART, CLIP and Whisper: batch and heads in one axis."""

import re
from dataclasses import replace

import numpy as np
import pytest
from support.fusion import Snippet, floats, ints, random
from support.lowering import assert_left, checked_session, families, needs_vectors, runs_on

import opwright as ow

pytestmark = needs_vectors
KEEP = np.arange(7) < np.array([[7], [3]])
PROJECT = """{0}p = MatMul({1}, w{0}) {0}r = Reshape({0}p, heads)
    {0}t = Transpose<perm = [0, 2, 1, 3]>({0}r) {0} = Reshape({0}t, merged)"""
MASKING = """ks = Shape(k) keys = Gather(ks, one)
    four = Concat<axis = 0>(batch, count, length, keys)
    three = Concat<axis = 0>(rows, length, keys)
    hidden = Where(keep, zero, lowest) mask = Unsqueeze(hidden, middle)
    r = Reshape(s, four) m = Add(r, mask) u = Reshape(m, three)"""


def block(x, y):
    return f"""xs = Shape({x}) batch = Gather(xs, nought) length = Gather(xs, one)
    rows = Mul(batch, count) merged = Concat<axis = 0>(rows, open, size)
    {" ".join(PROJECT.format(name, x) for name in "qkv")}
    kk = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, kk) {MASKING}
    w = Softmax(u) o = MatMul(w, v)
    parted = Concat<axis = 0>(batch, count, length, size) or = Reshape(o, parted)
    ot = Transpose<perm = [0, 2, 1, 3]>(or) {y} = Reshape(ot, width)"""


BLOCK = Snippet(
    block("x", "y"),
    {"x": random(2, 7, 32) / 9, "keep": KEEP},
    {
        **dict(zip(("wq", "wk", "wv"), np.split(random(32, 96) / 9, 3, 1), strict=True)),
        **{"nought": ints(0), "one": ints(1), "open": ints(-1), "middle": ints(1, 2)},
        **{"count": ints(4), "size": ints(8), "heads": ints(0, 0, 4, 8), "width": ints(0, 0, 32)},
        **{"zero": floats(0), "lowest": floats(np.finfo("float32").min), "half": floats(0.5)},
    },
    declared={"x": "b, n, 32", "keep": "b, n"},
)
UNMASKED = BLOCK.but((MASKING, "u = Identity(s)"))
MOVING = {"MatMul", "Mul", "Reshape", "Softmax", "Transpose"}


@pytest.mark.parametrize("snippet", [BLOCK, UNMASKED], ids=["masked", "unmasked"])
@pytest.mark.parametrize(("batch", "length"), [("b", "n"), ("b", 7), (2, 7), (1, "n"), (1, 7)])
def test_heads_are_read_in_place_from_one_product(snippet, batch, length):
    feeds = {name: array[-1:] if batch == 1 else array for name, array in snippet.feeds.items()}
    declared = {"x": f"{batch}, {length}, 32", "keep": f"{batch}, {length}"}
    counts = runs_on(snippet.but(feeds=feeds, declared=declared))
    assert (counts["gemm"], counts["attention"]) == (1, 1) and MOVING.isdisjoint(counts)


def test_a_factor_on_the_merged_keys_moves_into_the_scale():
    counts = runs_on(BLOCK.but(("s = MatMul(q, kk)", "h = Mul(half, kk) s = MatMul(q, h)")))
    assert (counts["gemm"], counts["attention"]) == (1, 1) and MOVING.isdisjoint(counts)


def test_a_later_layers_sizes_keep_nothing_of_the_first_alive():
    names = "|".join(set(re.findall(r"(?<![<\w])(\w+) = ", BLOCK.nodes)) - {"y"})
    second = re.sub(rf"\b({names})\b", r"\1_again", block("z", "y"))
    counts = runs_on(BLOCK.but((BLOCK.nodes, f"{block('x', 'z')} {second}")))
    assert (counts["gemm"], counts["attention"]) == (2, 2) and MOVING.isdisjoint(counts)


def test_padding_is_skipped():
    [expected] = checked_session(BLOCK).run(None, BLOCK.feeds)
    [result] = ow.Session(BLOCK.model(), padding="skip").run(None, BLOCK.feeds)
    np.testing.assert_allclose(result, expected * KEEP[..., None], atol=1e-6)
    assert expected[~KEEP].all()


def test_a_length_that_a_convolution_gives_has_no_name_and_needs_none():
    stem = """c = Conv<strides = [2]>(sound, filters) a = Relu(c)
        x = Transpose<perm = [0, 2, 1]>(a) xs ="""
    snippet = UNMASKED.but(("xs =", stem), constants={"filters": random(32, 3, 2) / 9})
    feeds, declared = {"sound": random(2, 3, 15) / 3}, {"sound": "b, 3, n"}
    counts = families(checked_session(replace(snippet, feeds=feeds, declared=declared)))
    assert counts["attention"] == 1 and not counts.keys() & {"Conv", *MOVING}


def test_a_size_is_not_read_from_a_tensor_that_has_gone():
    nodes = """c = Conv<strides = [2]>(sound, filters) a = Relu(c) aside = Abs(c)
        pooled = ReduceMax(aside, last) ps = Shape(pooled) cs = Shape(c)
        sizes = Concat<axis = 0>(ps, cs) y = Softmax(a)"""
    snippet = Snippet(
        nodes,
        {"sound": random(2, 3, 15)},
        {"filters": random(4, 3, 2), "last": ints(-1)},
        outputs={"y": "float32", "sizes": "int64"},
        declared={"sound": "b, 3, n"},
    )
    assert checked_session(snippet).run(["sizes"], snippet.feeds)[0].tolist() == [2, 4, 1, 2, 4, 7]


@pytest.mark.parametrize(
    "edit",
    [
        ("kt = Transpose<perm = [0, 2, 1, 3]>", "kt = Transpose<perm = [2, 0, 1, 3]>"),
        ("vt = Transpose<perm = [0, 2, 1, 3]>", "vt = Transpose<perm = [0, 1, 2, 3]>"),
        ("kk = Transpose<perm = [0, 2, 1]>(k)", "kk = Reshape(k, turned)"),
        ("ot = Transpose<perm = [0, 2, 1, 3]>", "ot = Transpose<perm = [0, 1, 2, 3]>"),
    ],
)
@pytest.mark.parametrize("snippet", [BLOCK, UNMASKED], ids=["masked", "unmasked"])
@pytest.mark.parametrize("batch", [1, 2])
def test_heads_that_are_laid_out_otherwise_stay_so(snippet, edit, batch):
    feeds = {name: array[:batch] for name, array in snippet.feeds.items()}
    constants = {"turned": ints(0, 8, 7), "width": ints(-1, 7, 32)}
    assert runs_on(snippet.but(edit, feeds=feeds, constants=constants, declared={}))["attention"]


def test_only_queries_and_keys_may_be_merged():
    zeros = "zs = Shape(s) z = ConstantOfShape(zs) t = Add(s, z) r = Reshape(t, four)"
    snippet = BLOCK.but(
        ("r = Reshape(s, four)", zeros),
        ("u = Reshape(m, three)", "u = Identity(m)"),
        ("v = Reshape(vt, merged)", "v = Identity(vt)"),
        ("three = Concat<axis = 0>(rows, length, keys)", ""),
    )
    counts = runs_on(snippet)
    assert counts["attention"] == 1 and not counts.keys() & {"ConstantOfShape", *MOVING}


def test_a_mask_with_four_axes_is_not_added_to_merged_scores():
    nodes = "r = Reshape(s, four) back = Reshape(r, three) m = Add(back, mask) u = Identity(m)"
    snippet = BLOCK.but(
        ("r = Reshape(s, four) m = Add(r, mask) u = Reshape(m, three)", nodes),
        ("back = Reshape(r, three)", "h = Mul(r, half) back = Reshape(h, three)"),
        ("o = MatMul(w, v)", "v4 = Unsqueeze(v, nought) y = MatMul(w, v4)"),
        (BLOCK.nodes[BLOCK.nodes.index("parted =") :], ""),
    )
    assert_left(snippet, "widens the scores")
