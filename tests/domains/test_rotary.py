"""Rotary embeddings, as Llama, ModernBERT, GPT-J, Phi and their kin spell them."""

import numpy as np
import pytest
from support.contracts import assert_meets_contract, normal
from support.fusion import Snippet, floats, ints, random
from support.lowering import assert_left, checked_session, families, needs_vectors, runs_on
from support.models import parse, stock_session
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
KEEP = np.arange(7) < np.array([[7], [3]])
HALVES = "{0}a = Slice({1}, nought, half, last) {0}b = Slice({1}, half, end, last)"
ROTATE = f"""{HALVES} {{0}}n = Neg({{0}}b) {{0}}j = Concat<axis = -1>({{0}}n, {{0}}a)
    {{0}}c = Mul({{1}}, cos) {{0}}s = Mul({{0}}j, sin) {{0}} = Add({{0}}c, {{0}}s)"""
SIZES = {"nought": ints(0), "half": ints(4), "end": ints(2**63 - 1), "last": ints(-1)}
TABLES = dict(zip(("cos", "sin"), random(2, 1, 1, 7, 8) / 3, strict=True))
ALONE = Snippet(ROTATE.format("y", "x"), {"x": random(2, 4, 7, 8), **TABLES}, SIZES)

STACKING = """ya = Slice(x, nought, end, last, two) yb = Slice(x, one, end, last, two) yn = Neg(yb)
    yl = Unsqueeze(yn, last) yr = Unsqueeze(ya, last) yp = Concat<axis = -1>(yl, yr)
    yj = Reshape(yp, merged)"""
NEIGHBOURS = Snippet(
    f"{STACKING} yc = Mul(x, cos) ys = Mul(yj, sin) y = Add(yc, ys)",
    ALONE.feeds,
    {**SIZES, "one": ints(1), "two": ints(2), "merged": ints(0, 0, 0, 8)},
)
CUTS = "x = Slice(all, nought, span, last) rest = Slice(all, span, end, last)"


def in_part(snippet):
    body = f"{CUTS} {snippet.nodes.replace('y = Add', 'z = Add')} y = Concat<axis = -1>(z, rest)"
    feeds = {"all": random(2, 4, 7, 11), **TABLES}
    return Snippet(body, feeds, snippet.constants | {"span": ints(8)})


PART = in_part(ALONE)
KINDS = {
    "halves": ALONE,
    "neighbours": NEIGHBOURS,
    "halves of a part": PART,
    "neighbours of a part": in_part(NEIGHBOURS),
}

TURN = "Transpose<perm = [0, 2, 1, 3]>"
APART = " ".join(
    f"{n}p = MatMul(x, w{n}) {n}r = Reshape({n}p, heads) {n}t = {TURN}({n}r)" for n in "qkv"
)
STACKED = """p = MatMul(x, wide) r = Reshape(p, stacked) q1, k1, v1 = Split<axis = -3>(r, ones) """
STACKED += " ".join(f"{n}r = Squeeze({n}1, two) {n}t = {TURN}({n}r)" for n in "qkv")
BY_HEAD = f"""p = MatMul(x, wide) r = Reshape(p, by_head) t = {TURN}(r)
    qt, kt, vt = Split<axis = -1, num_outputs = 3>(t)"""
BLOCK = Snippet(
    f"""{APART} {ROTATE.format("q", "qt")} {ROTATE.format("k", "kt")}
    kk = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kk)
    hidden = Where(keep, zero, lowest) mask = Unsqueeze(hidden, middle) m = Add(s, mask)
    w = Softmax(m) o = MatMul(w, vt) ot = {TURN}(o) y = Reshape(ot, width)""",
    {"x": random(2, 7, 32) / 9, "keep": KEEP, **TABLES},
    {
        **SIZES,
        **dict(zip(("wq", "wk", "wv"), np.split(random(32, 96) / 9, 3, 1), strict=True)),
        **{"wide": random(32, 96) / 9, "stacked": ints(0, 0, 3, 4, 8), "ones": ints(1, 1, 1)},
        **{"heads": ints(0, 0, 4, 8), "width": ints(0, 0, 32), "middle": ints(1, 2)},
        "by_head": ints(0, 0, 4, 24),
        **{"two": ints(2), "zero": floats(0), "lowest": floats(np.finfo("float32").min)},
    },
    declared={"x": "b, n, 32", "keep": "b, n", "cos": "1, 1, n, 8", "sin": "1, 1, n, 8"},
)
MOVING = {"Concat", "MatMul", "Mul", "Neg", "Reshape", "Slice", "Split", "Squeeze", "Transpose"}
SPLIT = HALVES.format("y", "x"), "ya, yb = Split<axis = 3, num_outputs = 2>(x)"


@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
@pytest.mark.parametrize(
    "edits", [[], [SPLIT], [("Mul(x, cos)", "Mul(cos, x)"), ("Add(yc, ys)", "Add(ys, yc)")]]
)
def test_each_spelling_becomes_one_node(edits, place):
    assert runs_on(ALONE.but(*edits), place).keys() - {"If"} == {"rotary"}


@pytest.mark.parametrize("place", ["graph", "subgraph"])
@pytest.mark.parametrize(
    "snippet",
    [
        *KINDS.values(),
        NEIGHBOURS.but(
            ("Unsqueeze(yn, last)", "Reshape(yn, up)"), constants={"up": ints(0, 0, 0, 4, 1)}
        ),
        PART.but((CUTS, "x, rest = Split<axis = 3>(all, parts)"), constants={"parts": ints(8, 3)}),
    ],
)
def test_neighbours_and_parts_of_heads_become_one_node_too(snippet, place):
    assert runs_on(snippet, place).keys() - {"If"} == {"rotary"}


@pytest.mark.parametrize("kind", KINDS)
def test_float32_has_the_bits_of_the_nodes_that_it_replaces(kind):
    model, feeds = KINDS[kind].model(), {k: v.copy() for k, v in KINDS[kind].feeds.items()}
    feeds.get("x", feeds.get("all"))[0, 0, :4, 1] = np.inf, np.nan, -0.0, 1e-44
    [expected] = stock_session(model, optimise=False).run(None, feeds)
    np.testing.assert_array_equal(ow.Session(model).run(None, feeds)[0], expected)


@pytest.mark.parametrize("shape", [(8,), (7, 8), (4, 1, 8), (2, 1, 7, 8)])
@pytest.mark.parametrize("heads", [(2, 4, 7, 8), (1, 1, 1, 8), (2, 4, 1, 8)])
def test_the_heads_and_the_tables_broadcast_either_way(heads, shape):
    assert runs_on(ALONE.but(feeds={"x": random(*heads), "sin": random(*shape)})) == {"rotary": 1}


@pytest.mark.parametrize("size", [1, 8])
def test_a_table_of_open_size_may_hold_one_number_or_all(size):
    snippet = ALONE.but(feeds={"cos": random(7, size)}, declared={"cos": "7, n"})
    assert runs_on(snippet)["rotary"] == 1


def test_halves_that_turn_the_other_way():
    snippet = ALONE.but(("Neg(yb)", "Neg(ya)"), ("(yn, ya)", "(yb, yn)"))
    assert runs_on(snippet) == {"rotary": 1}


def test_float16_is_fused_and_float64_is_left():
    assert "rotary" in runs_on(ALONE.as_type("float16"))
    assert "rotary" not in runs_on(ALONE.as_type("float64"))


@pytest.mark.parametrize(
    "edits",
    [
        [("Concat<axis = -1>(yn, ya)", "Concat<axis = -1>(ya, yn)")],
        [("Neg(yb)", "Neg(ya)"), ("(yn, ya)", "(yn, yb)")],
        [("(yn, ya)", "(yb, ya)")],
        [("(yn, ya)", "(yn, yn)")],
        [("Slice(x, half, end, last)", "Slice(x, nought, half, last)")],
        [("Slice(x, half, end, last)", "Slice(cos, half, end, last)"), ("(yn, ya)", "(yn, yb)")],
        [("Slice(x, half, end, last)", "Slice(x, end, three, last, last)")],
        [("x, nought, half", "x, nought, three"), ("x, half, end", "x, three, end")],
        [("Mul(x, cos)", "Mul(sin, cos)")],
    ],
)
def test_another_turn_is_not_taken_for_it(edits):
    assert "rotary" not in runs_on(ALONE.but(*edits, constants={"three": ints(3)}))


@pytest.mark.parametrize(
    "edits",
    [
        [("(yl, yr)", "(yr, yl)")],
        [("Neg(yb)", "Neg(ya)"), ("Unsqueeze(ya", "Unsqueeze(yb")],
        [("Slice(x, one, end, last, two)", "Slice(x, one, five, last, one)")],
        [("Slice(x, one,", "Slice(other, one,")],
        [("Concat<axis = -1>", "Concat<axis = 3>")],
        [("(yn, last)", "(yn, three)"), ("(ya, last)", "(ya, three)")],
    ],
)
def test_another_stack_is_not_taken_for_neighbours(edits):
    constants = {"three": ints(3), "five": ints(5), "other": random(2, 4, 7, 8)}
    assert "rotary" not in runs_on(NEIGHBOURS.but(*edits, constants=constants))


@pytest.mark.parametrize(
    "edits",
    [
        [("(z, rest)", "(rest, z)")],
        [("all, span, end", "all, nine, end")],
        [("all, span, end", "all, span, nine")],
        [("all, nought, span", "all, one, nine")],
        [("rest = Slice(all,", "other = Relu(all) rest = Slice(other,")],
    ],
)
def test_another_join_stays_beside_the_rotation(edits):
    counts = runs_on(PART.but(*edits, constants={"one": ints(1), "nine": ints(9)}))
    assert (counts["rotary"], counts["Concat"]) == (1, 1)


def test_near_misses_say_why():
    assert_left(ALONE.but(feeds={"cos": random(7, 1)}), "'cos' is not known to have a number")
    assert_left(also_returning(ALONE, "yj"), "'yj' is also a graph output")


@pytest.mark.parametrize("snippet", [BLOCK, BLOCK.but((APART, STACKED))], ids=["apart", "stacked"])
def test_a_block_reads_its_heads_in_place_from_one_product(snippet):
    session = checked_session(snippet)
    counts = families(session)
    assert (counts["gemm"], counts["rotary"], counts["attention"]) == (1, 2, 1)
    assert MOVING.isdisjoint(counts)
    rotations = [row for row in session.explain() if row.op_type == "Rotate"]
    assert [row.reason.count("Neg") for row in rotations] == [1, 1]

    [expected] = session.run(None, snippet.feeds)
    [result] = ow.Session(snippet.model(), padding="skip").run(None, snippet.feeds)
    np.testing.assert_allclose(result, expected * KEEP[..., None], atol=1e-6)
    assert expected[~KEEP].all()


SPELLED_NORM = """{0}2 = Mul({0}u, {0}u) {0}m = ReduceMean({0}2, last) {0}e = Add({0}m, small)
    {0}q = Sqrt({0}e) {0}d = Div({0}u, {0}q) {0}t = Mul({0}d, gain)"""
LAYER_NORM = "{0}t = LayerNormalization<axis = 3>({0}u, gain, gain)"


def with_normalised_heads(norm, gain=(8,)):
    edits = [(f"{n}t = {TURN}({n}r)", f"{n}u = {TURN}({n}r) {norm.format(n)}") for n in "qk"]
    return BLOCK.but(*edits, constants={"gain": random(*gain) / 3, "small": floats(1e-6)})


@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
@pytest.mark.parametrize("norm", [SPELLED_NORM, LAYER_NORM], ids=["spelled", "operator"])
def test_heads_that_are_normalised_after_their_transpose_need_none(norm, place):
    counts = runs_on(with_normalised_heads(norm), place)
    assert (counts["rotary"], counts["attention"]) == (2, 1)
    assert MOVING & counts.keys() == {"Reshape"}


def test_a_gain_for_each_head_still_meets_its_own_head():
    assert runs_on(with_normalised_heads(SPELLED_NORM, (4, 1, 8)))["Mul"] == 2


@pytest.mark.parametrize(
    ("snippet", "transposes"),
    [
        (also_returning(with_normalised_heads(LAYER_NORM), "ku"), 1),
        (with_normalised_heads(LAYER_NORM.replace("3", "2"), (7, 8)), 2),
    ],
    ids=["read by others", "over the tokens too"],
)
def test_other_norms_keep_their_transposes(snippet, transposes):
    assert runs_on(snippet)["Transpose"] == transposes


def test_a_product_that_has_each_heads_query_key_and_value_together_is_read_in_place():
    snippet = BLOCK.but((APART, BY_HEAD))
    session = checked_session(snippet)
    assert MOVING & families(session).keys() == {"Reshape"}
    [expected] = session.run(None, snippet.feeds)
    [result] = ow.Session(snippet.model(), padding="skip").run(None, snippet.feeds)
    np.testing.assert_allclose(result, expected * KEEP[..., None], atol=1e-6)


def test_keys_that_are_also_an_output_keep_a_product_of_their_own():
    counts = runs_on(also_returning(BLOCK, "k"))
    assert (counts["gemm"], counts["rotary"]) == (2, 2)


def node(attributes=""):
    body = f"y = ai.opwright.Rotate{attributes}(x, c, s)"
    model = parse(f"g (float[] x, float[] c, float[] s) => (float[] y) {{ {body} }}")
    return lambda *inputs: ow.Session(model).run(None, dict(zip("xcs", inputs, strict=True)))[0]


def test_a_large_one_is_shared_out_and_an_empty_one_is_empty():
    inputs = normal("float32", (3, 301, 200), (301, 36), (3, 1, 301, 36))
    layout = {"x_axes": "blw", "x_heads": 4, "x_size": 36, "x_start": 50}
    rotate = node('<x_axes = "blw", x_heads = 4, x_size = 36, x_start = 50>')
    assert_meets_contract("Rotate", rotate(*inputs), *inputs, domain="ai.opwright", **layout)
    assert node()(*normal("float32", (2, 3, 0, 8), (8,), (8,))).shape == (2, 3, 0, 8)


@pytest.mark.parametrize("neighbours", [0, 1])
def test_a_part_of_a_run_of_columns_turns_and_the_tables_widen_the_rest(neighbours):
    inputs = normal("float32", (1, 2, 1, 50), (3, 18), (4, 1, 1, 18))
    given = {"x_start": 7, "x_size": 25, "span": 18, "neighbours": neighbours}
    result = node(f"<{', '.join(f'{k} = {v}' for k, v in given.items())}>")(*inputs)
    assert_meets_contract("Rotate", result, *inputs, domain="ai.opwright", **given)
    assert result.shape == (4, 2, 3, 25)
    assert (result[..., 18:] == inputs[0][..., 25:32]).all()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("<span = 3>", "span must be even"),
        ("<span = -2>", "span must be even and not negative"),
        ("<span = 6>", "shorter than the span"),
        ("<span = 2>", "it must end in 2"),
        ("<x_start = 1, x_size = 4>", "does not hold a whole head"),
    ],
)
def test_bad_spans_are_named(attributes, message):
    with pytest.raises(ValueError, match=message):
        node(attributes)(*normal("float32", (1, 2, 3, 4), (4,), (4,)))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((1, 2, 3, 5), (5,), (5,)), "odd size"),
        (((1, 2, 3, 4), (2,), (4,)), r"Cos has shape \[2\]"),
        (((1, 2, 3, 4), (4,), (2, 4)), r"Sin has shape \[2, 4\]"),
        (((2, 3, 4), (4,), (4,)), "must have 4 axes"),
    ],
)
def test_bad_shapes_are_named(shapes, message):
    with pytest.raises(ValueError, match=message):
        node()(*normal("float32", *shapes))
