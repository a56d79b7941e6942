"""Attention as graphs spell it, and what only looks like it."""

import numpy as np
import pytest
from support.fusion import PLACES, Snippet, floats, ints, random
from support.lowering import assert_left, needs_vectors, runs_on
from support.models import stock_session
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
LOWEST = np.finfo("float32").min
KEEP = random(2, 1, 5, 7) > -2
KEEP[1, 0, 2] = False
CORE = Snippet(
    """kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) t = Div(s, root) u = Add(t, mask)
    w = Softmax(u) y = MatMul(w, v)""",
    {
        "q": random(2, 4, 5, 8) / 3,
        "k": random(2, 4, 7, 8) / 3,
        "v": random(2, 4, 7, 3),
        "mask": random(2, 1, 1, 7),
    },
    {"root": floats(8**0.5), "lowest": floats(LOWEST), "never": floats(-np.inf), "zero": floats(0)},
)
WHERE = CORE.but(("Add(t, mask)", "Where(mask, t, lowest)"), feeds={"mask": KEEP})
MENDED = WHERE.but(
    ("t, lowest", "t, never"), ("y = MatMul(w", "n = IsNaN(w) m = Where(n, zero, w) y = MatMul(m")
)
ZEROED = WHERE.but(("y = MatMul(w", "m = Where(mask, w, zero) y = MatMul(m"))
CLAMPED = CORE.but(
    ("u = Add(t, mask)", "a = Add(t, mask) u = Max(a, lowest)"),
    feeds={"mask": floats(np.where(KEEP, 0, -np.inf))},
)
MERGED = CORE.but(
    ("kt = Transpose<perm = [0, 1, 3, 2]>", "kt = Transpose<perm = [0, 2, 1]>"),
    (
        "u = Add(t, mask)",
        "a = Add(t, bias) r = Reshape(a, four) m = Add(r, mask) u = Reshape(m, three)",
    ),
    feeds={n: CORE.feeds[n].reshape(8, *CORE.feeds[n].shape[2:]) for n in "qkv"}
    | {"bias": random(8, 1, 7)},
    constants={"four": ints(2, 4, 5, 7), "three": ints(8, 5, 7)},
)
SAVED = CORE.but(
    ("s = MatMul(q, kt) t = Div(s, root)", "t = com.microsoft.FusedMatMul<alpha = 0.3>(q, kt)")
)
EINSUM = CORE.but(
    ("kt = Transpose<perm = [0, 1, 3, 2]>(k) ", ""),
    ("MatMul(q, kt)", 'Einsum<equation = "b h i d, b h j d -> b h i j">(q, k)'),
    ("MatMul(w, v)", 'Einsum<equation = "...ij,...jd->...id">(w, v)'),
)
SELECTED = WHERE.but(
    (
        "u = Where(mask, t, lowest)",
        "f = Cast<to = 1>(mask) n = Not(mask) g = Cast<to = 1>(n) "
        "a = Mul(f, t) b = Mul(low, g) u = Add(a, b)",
    ),
    constants={"low": floats(-1e9)},
)
CAPPED = CORE.but(
    ("u = Add(t,", "h = Tanh(t) c = Mul(h, most) u = Add(c,"), constants={"most": floats(3)}
)
SCALED_LAST = CORE.but(("t = Div(s, root) u = Add(t, mask)", "t = Add(s, mask) u = Div(t, root)"))
FUSED = {
    "capped": CAPPED,
    "capped, with the sign turned": CAPPED.but(constants={"most": floats(-0.5)}),
    "capped at one": CAPPED.but(("c = Mul(h, most) u = Add(c,", "u = Add(h,")),
    "capped, with scaled queries": CAPPED.but(
        ("s = MatMul(q, kt) t = Div(s, root)", "s = Div(q, root) t = MatMul(s, kt)")
    ),
    "capped, then a where": CAPPED.but(
        ("Add(c, mask)", "Where(mask, c, lowest)"), feeds={"mask": KEEP}
    ),
    "einsum": EINSUM,
    "einsum, keys first and heads after tokens": EINSUM.but(
        ('b h i d, b h j d -> b h i j">(q, k)', '...ecd,...bcd->...cbe">(k, q)'),
        ('...ij,...jd->...id">(w, v)', 'aecd,acbe->abcd">(v, w)'),
        feeds={n: CORE.feeds[n].swapaxes(1, 2).copy() for n in "qkv"},
    ),
    "plain": CORE,
    "saved by ONNX Runtime": SAVED,
    "saved with the transpose": SAVED.but(
        ("kt = Transpose<perm = [0, 1, 3, 2]>(k) ", ""), (">(q, kt)", ", transB = 1>(q, k)")
    ),
    "open sizes": CORE.but(
        declared={"q": "b, 4, n, 8", "k": "b, 4, m, 8", "v": "b, 4, m, 3", "mask": "b, 1, 1, m"}
    ),
    "no sizes": CORE.but(declared=dict.fromkeys(("q", "k", "v", "mask"), "?, ?, ?, ?")),
    "widened at run time": CORE.but(
        feeds={n: CORE.feeds[n][:1] for n in "qkv"},
        declared={"q": "b, 4, 5, 8", "k": "b, 4, 7, 8", "v": "b, 4, 7, 3", "mask": "c, 1, 1, 7"},
    ),
    "one key head": CORE.but(feeds={"k": random(2, 1, 7, 8), "v": random(1, 1, 7, 3)}),
    "scaled queries": CORE.but(
        ("s = MatMul(q, kt) t = Div(s, root)", "s = Div(q, root) t = MatMul(s, kt)")
    ),
    "scaled keys": CORE.but(
        ("s = MatMul(q, kt) t = Div(s, root)", "s = Mul(root, kt) t = MatMul(q, s)")
    ),
    "mask first": CORE.but(("t, mask", "mask, t")),
    "mask subtracted": CORE.but(("Add(", "Sub(")),
    "mask of one row": CORE.but(feeds={"mask": random(7)}),
    "bias and mask": CORE.but(
        ("u = Add(t,", "a = Add(t, bias) u = Add(a,"), feeds={"bias": random(4, 5, 7)}
    ),
    "their sum": CORE.but(
        ("u = Add(t, mask)", "a = Add(mask, bias) u = Add(t, a)"), feeds={"bias": random(4, 5, 7)}
    ),
    "expanded mask": CORE.but(
        ("u = Add(t, mask)", "e = Expand(mask, all) u = Add(t, e)"),
        constants={"all": ints(2, 4, 5, 7)},
    ),
    "where": WHERE,
    "where not": WHERE.but(("t, lowest", "lowest, t")),
    "where, at minus infinity": WHERE.but(("t, lowest", "t, never")),
    "mended": MENDED,
    "hidden weights zeroed": ZEROED,
    "hidden weights zeroed, where not": ZEROED.but(
        ("t, lowest", "lowest, t"), ("w, zero", "zero, w"), feeds={"mask": ~KEEP}
    ),
    "scaled after a where": WHERE.but(
        (
            "t = Div(s, root) u = Where(mask, t, lowest)",
            "t = Where(mask, s, fill) u = Div(t, root)",
        ),
        constants={"fill": floats(-3)},
    ),
    "scaled after a where, to minus infinity": WHERE.but(
        (
            "t = Div(s, root) u = Where(mask, t, lowest)",
            "t = Where(mask, s, lowest) u = Mul(t, root)",
        )
    ),
    "three axes": MERGED.but(
        ("r = Reshape(a, four) m = Add(r, mask) u = Reshape(m, three)", "u = Identity(a)")
    ),
    "opset 11": CORE.but(("Softmax", "Softmax<axis = 3>"), opset=11),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", FUSED)
def test_each_spelling_becomes_one_node(name, place):
    assert runs_on(FUSED[name], place) == {
        "attention": 1,
        **({"If": 1} if place == "subgraph" else {}),
    }


@pytest.mark.parametrize(
    "snippet",
    [
        SCALED_LAST,
        SCALED_LAST.but(feeds={"mask": floats(np.where(KEEP, 0, LOWEST))}),
        SCALED_LAST.but(("Div(t, root)", "Mul(root, t)"), constants={"root": floats(-0.3)}),
        SCALED_LAST.but(
            ("t = Add(s, mask)", "a = Add(s, bias) b = Where(keep, a, zero) t = Sub(b, mask)"),
            feeds={"bias": random(4, 5, 7), "keep": KEEP},
        ),
        CAPPED.but(("c = Mul(h, most) u = Add(c, mask)", "c = Add(h, mask) u = Mul(c, most)")),
        CLAMPED,
        CLAMPED.but(("a = Add(t, mask)", "b = Add(t, mask) a = Add(b, mask)")),
        MERGED,
        MERGED.but(
            ("u = Reshape(m, three)", "u = Softmax(m)"), ("w = Softmax(u)", "w = Reshape(u, three)")
        ),
        SELECTED,
        SELECTED.but(("y = MatMul(w", "c = Mul(f, w) d = Mul(g, zero) e = Add(c, d) y = MatMul(e")),
        SELECTED.but(
            ("n = Not(mask) g = Cast<to = 1>(n)", "g = Sub(one, f)"), constants={"one": floats(1)}
        ),
        SELECTED.but(
            ("Not(mask)", "Not(other)"),
            feeds={"other": KEEP[::-1].copy()},
            constants={"low": floats(-2)},
        ),
        CORE.but(("s = MatMul(q,", "h = Add(q, zero) s = MatMul(h,")),
        CORE.but(constants={"root": floats([[[2]], [[3]], [[4]], [[5]]])}),
        CORE.but(("y = MatMul(w, v)", "h = Mul(v, root) y = MatMul(w, h)")),
    ],
)
def test_with_nodes_left_beside_it(snippet):
    counts = runs_on(snippet)
    assert counts["attention"] == 1 and not counts.keys() & {"MatMul", "Softmax"}


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (also_returning(CORE, "w"), "'w' is also a graph output"),
        (also_returning(CORE, "u"), "'u' is also a graph output"),
        (CORE.but(("Softmax", "Softmax<axis = 2>")), "over axis 2"),
        (CORE.but(opset=11), "over axis 1"),
        (CORE.but(feeds={n: CORE.feeds[n][:1] for n in "qkv"}), "widens the scores"),
        (CORE.but(feeds={"mask": random(3, 2, 1, 1, 7)}), "widens the scores"),
        (CORE.but(constants={"root": random(7)}), "differ from key to key"),
        (SCALED_LAST.but(constants={"root": floats([[[2]], [[3]], [[4]], [[5]]])}), "scaled after"),
        (WHERE.but(constants={"lowest": random(7)}), "not a fixed scalar"),
        (CORE.but(("w = Softmax(u)", "h = Tanh(u) w = Softmax(h)")), "a Tanh after a mask"),
        (WHERE.but(("w = Softmax(u)", "h = Tanh(u) w = Softmax(h)")), "a Tanh after a mask"),
        (CAPPED.but(("Tanh(t)", "Tanh(a)"), ("h = ", "a = Tanh(t) h = ")), "or after another"),
        (CAPPED.but(constants={"most": random(5, 1)}), "is not one fixed number"),
        (CORE.but(("u = Add(t,", "h = Clip(t, zero) u = Add(h,")), "scores pass through Clip"),
        (CORE.but(("y = MatMul(w", "h = Mul(w, root) y = MatMul(h")), "weights pass through Mul"),
        (CLAMPED.but(("a, lowest", "a, lowest, zero")), "more than keep a mask finite"),
        (CLAMPED.but(("a, lowest", "a, zero")), "more than keep a mask finite"),
        (CLAMPED.but(("a = Add(t, mask)", "a = Identity(t)")), "more than keep a mask finite"),
        (MENDED.but(("n, zero", "n, root")), "other than 0"),
        (ZEROED.but(("w, zero", "zero, w")), "may not hide"),
        (ZEROED.but(("t, lowest", "t, zero")), "may not hide"),
        (ZEROED.but(("mask, w", "other, w"), feeds={"other": KEEP[::-1].copy()}), "may not hide"),
        (
            SAVED.but(("0.3>", "0.3, transA = 1>"), feeds={"q": random(2, 4, 8, 5)}),
            "transposes more than the keys",
        ),
        (EINSUM.but(("b h j d ->", "b h j e ->")), "not a product of matrices"),
        (EINSUM.but(feeds={"k": random(2, 4, 7, 1)}), "not known to be equally long"),
        (EINSUM.but(("b h j d", "j d"), feeds={"k": random(7, 8)}), "three axes, or all four"),
        (CORE.as_type("float64"), "no float64 kernel"),
        (CORE.but(feeds={"v": random(7, 3)}), "three axes, or all four"),
    ],
)
def test_near_misses_stay_right_and_say_why(snippet, reason):
    assert_left(snippet, reason)


WINDOWS = CORE.but(
    ("u = Add(t, mask)", "r = Reshape(t, parted) a = Add(r, mask) u = Reshape(a, back)"),
    feeds={n: np.concatenate([CORE.feeds[n] * i for i in (1, -1, 0.5)]) for n in "qkv"}
    | {"mask": random(1, 3, 1, 5, 7)},
    constants={"parted": ints(-1, 3, 4, 5, 7), "back": ints(-1, 4, 5, 7)},
)


@pytest.mark.parametrize(
    "adding", ["a = Add(r,", "b = Add(r, mask) a = Add(b,", "b = Add(more, r) a = Add(b,"]
)
@pytest.mark.parametrize("batch", ["6", "n"])
def test_a_mask_for_each_window_of_an_image(batch, adding):
    declared = {"q": f"{batch}, 4, 5, 8", "k": f"{batch}, 4, 7, 8", "v": f"{batch}, 4, 7, 3"}
    counts = runs_on(
        WINDOWS.but(
            ("a = Add(r,", adding), feeds={"more": random(1, 3, 4, 1, 7)}, declared=declared
        )
    )
    assert counts["attention"] == 1 and not counts.keys() & {"MatMul", "Softmax", "Reshape"}


def test_a_mask_for_each_image_is_not_taken_for_one():
    assert_left(WINDOWS.but(feeds={"mask": random(2, 1, 1, 5, 7)}), "the scores are reshaped")


def test_a_size_that_a_mask_gives_the_scores_is_not_read_from_them():
    # As in GPT-Neo, whose triangle may be cut too short for all that the graph shows.
    layer = """{y}s = Shape<start = 2, end = 3>({x}) {y}a = Sub(keys, {y}s)
        {y}m = Slice(triangle, {y}a, keys, two) {y}p = MatMul({x}, kt)
        {y}u = Where({y}m, {y}p, lowest) {y}w = Softmax({y}u) {y}o = MatMul({y}w, v)
        {y}t = Transpose<perm = [0, 2, 1, 3]>({y}o) {y}r = Reshape({y}t, merged)
        {y}n = Relu({y}r) {y}h = Reshape({y}n, cut) {y} = Transpose<perm = [0, 2, 1, 3]>({y}h)
    """
    snippet = Snippet(
        "keys = Shape<start = 2, end = 3>(k) kt = Transpose<perm = [0, 1, 3, 2]>(k) "
        + "".join(layer.format(x=x, y=y) for x, y in ("qa", "ab", "by")),
        {name: CORE.feeds[name] for name in "qk"} | {"v": random(2, 4, 7, 8) / 3},
        {"triangle": np.tri(9, 7, dtype=bool)[None, None], "two": ints(2), "lowest": floats(LOWEST)}
        | {"merged": ints(0, 0, 32), "cut": ints(0, 0, 4, 8)},
        declared={"q": "b, 4, n, 8", "k": "b, 4, m, 8", "v": "b, 4, m, 8"},
    )
    assert runs_on(snippet)["attention"] == 3


def projected(nodes, **constants):
    split = "{0}r = Reshape({0}p, heads) {0} = Transpose<perm = [0, 2, 1, 3]>({0}r)"
    heads = " ".join(map(split.format, "qkv")) if "qp" in nodes else ""
    return CORE.but(
        (
            "kt = ",
            f"{nodes} {heads} kt = ",
        ),
        (
            "y = MatMul(w, v)",
            "o = MatMul(w, v) z = Transpose<perm = [0, 2, 1, 3]>(o) y = Reshape(z, width)",
        ),
        constants={
            "heads": ints(0, 0, 4, 8),
            "width": ints(0, 0, 32),
            "wide": random(6, 96) / 9,
            **constants,
        },
    )


def over_tokens(snippet):
    feeds = {"x": random(2, 7, 6), "mask": CORE.feeds["mask"]}
    return Snippet(
        snippet.nodes, feeds, snippet.constants, declared={"x": "b, n, 6", "mask": "b, 1, 1, n"}
    )


WEIGHTS = dict(zip(("wq", "wk", "wv"), np.split(random(6, 96) / 9, 3, 1), strict=True))
SEPARATE = over_tokens(
    projected(
        "a = MatMul(x, wq) qp = Add(a, bias) kp = MatMul(x, wk) vp = MatMul(x, wv)",
        bias=random(32),
        **WEIGHTS,
    )
)
STACKED = """p = MatMul(x, wide) r = Reshape(p, five) all = Transpose<perm = [2, 0, 3, 1, 4]>(r)
    q = Gather(all, i2) k = Gather(all, i0) v = Gather(all, i1)"""
PLACES_IN_A_STACK = {"i0": np.array(0), "i1": np.array(1), "i2": np.array(-1)}


@pytest.mark.parametrize(
    "snippet",
    [
        SEPARATE,
        over_tokens(
            projected("p = MatMul(x, wide) vp, qp, kp = Split<axis = 2, num_outputs = 3>(p)")
        ),
        over_tokens(
            projected(
                "p = MatMul(x, wide) qp = Slice(p, c0, c1, c) "
                "kp = Slice(p, c1, c2, c) vp = Slice(p, c2, c3, c)",
                **{"c": ints(-1), "c0": ints(0), "c1": ints(32), "c2": ints(-32), "c3": ints(999)},
            )
        ),
        over_tokens(projected(STACKED, five=ints(0, 0, 3, 4, 8), **PLACES_IN_A_STACK)),
    ],
    ids=["three products", "Split", "Slice", "stacked"],
)
def test_heads_are_read_and_written_in_place(snippet):
    assert runs_on(snippet) == {"gemm": 1, "attention": 1}


def test_a_projection_that_is_read_elsewhere_stays_apart():
    assert runs_on(also_returning(SEPARATE, "kp")) == {"gemm": 2, "attention": 1}


@pytest.mark.parametrize(("axis", "repeats"), [(2, 0), (1, 2)], ids=["in runs", "in turn"])
@pytest.mark.parametrize("how", ["Expand", "Tile"])
def test_repeated_key_heads_are_read_once_if_they_come_in_runs(axis, repeats, how):
    repeat = "{0}u = Unsqueeze({0}s, axis) {0}e = How({0}u, runs) {0} = Reshape({0}e, merged) "
    repeat = repeat.replace("How", how)
    runs = ints(2, 2, 2, 7, 8) if how == "Expand" else 1 + (np.arange(5) == axis)
    snippet = Snippet(
        repeat.format("k") + repeat.format("v") + CORE.nodes,
        {
            "q": CORE.feeds["q"],
            "ks": random(2, 2, 7, 8),
            "vs": -random(2, 2, 7, 8),
            "mask": random(7),
        },
        CORE.constants | {"axis": ints(axis), "runs": runs, "merged": ints(2, 4, 7, 8)},
    )
    counts = runs_on(snippet)
    assert (counts["attention"], counts.get(how, 0)) == (1, repeats)


@pytest.mark.parametrize(("axis", "repeats"), [(2, 0), (1, 2)])
def test_repeated_key_heads_are_read_once_by_multi_head_attention_too(axis, repeats):
    """As onnxscript's optimiser for ONNX Runtime leaves them."""
    repeat = """{0}u = Unsqueeze({0}s, axis) {0}e = Expand({0}u, runs) {0}m = Reshape({0}e, merged)
        {0}t = Transpose<perm = [0, 2, 1, 3]>({0}m) {0} = Reshape({0}t, width) """
    snippet = Snippet(
        repeat.format("k")
        + repeat.format("v")
        + "y = com.microsoft.MultiHeadAttention<num_heads = 4>(q, k, v)",
        {"q": random(2, 5, 32) / 3, "ks": random(2, 2, 7, 8) / 3, "vs": -random(2, 2, 7, 8)},
        {
            "axis": ints(axis),
            "runs": ints(2, 2, 2, 7, 8),
            "merged": ints(2, 4, 7, 8),
            "width": ints(0, 0, -1),
        },
    )
    counts = runs_on(snippet)
    assert (counts["attention"], counts.get("Expand", 0)) == (1, repeats)


@pytest.mark.parametrize(("heads", "transposes"), [(4, 0), (2, 1)])
def test_heads_that_are_only_put_side_by_side_are_read_where_they_lie(heads, transposes):
    snippet = Snippet(
        f"""t = Transpose<perm = [0, 2, 1, 3]>(apart) q = Reshape(t, width)
        y = com.microsoft.MultiHeadAttention<num_heads = {heads}>(q, k, v)""",
        {"apart": random(2, 4, 5, 8) / 3, "k": random(2, 7, 32) / 3, "v": -random(2, 7, 32)},
        {"width": ints(0, 0, -1)},
    )
    counts = runs_on(snippet)
    assert (counts["attention"], counts.get("Transpose", 0)) == (1, transposes)


def test_half_precision_is_rounded_only_at_the_end():
    half = CORE.but(constants={"lowest": floats(0)}).as_type("float16")
    wide = half.as_type("float32").but(outputs=CORE.outputs)
    [exact] = stock_session(wide.model()).run(None, wide.feeds)
    [result] = ow.Session(half.model()).run(None, half.feeds)
    np.testing.assert_allclose(result, exact, rtol=2**-11, atol=1e-6)


def test_fuse_writes_no_node_of_ours():
    assert {node.domain for node in ow.fuse(SEPARATE.model()).model.graph.node} == {""}
