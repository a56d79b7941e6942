"""The RotaryEmbedding operators of the standard and of com.microsoft."""

import numpy as np
import pytest
from support.fusion import Snippet, assert_close, ints, random
from support.lowering import assert_left, checked_session, families, needs_vectors, runs_on
from support.models import stock_session
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
POSITIONS = np.array([[3, 1, 4, 1, 5, 9, 2], [0, 1, 2, 3, 4, 5, 6]])
KEEP = np.arange(7) < np.array([[7], [3]])
CALLS = {
    "rows": "RotaryEmbedding{}({}, cos, sin)",
    "positions": "RotaryEmbedding{}({}, cos, sin, at)",
    "microsoft": "com.microsoft.RotaryEmbedding{}({}, at, cos, sin)",
}


def call(form, x, **attributes):
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    return CALLS[form].format(f"<{listed}>" if listed else "", x)


def with_tables(form, nodes, feeds, constants=(), pairs=4, declared=()):
    shape = (2, 7, pairs) if form == "rows" else (10, pairs)
    tables = dict(zip(("cos", "sin"), random(2, *shape) / 3, strict=True))
    if form == "rows":
        own = {name: f"b, n, {pairs}" for name in tables if declared}
        return Snippet(
            nodes, feeds | tables, dict(constants), declared=own | dict(declared), opset=23
        )
    own = {"at": "b, n"} if declared else {}
    feeds, constants = feeds | {"at": POSITIONS}, tables | dict(constants)
    return Snippet(nodes, feeds, constants, declared=own | dict(declared), opset=23)


def alone(form, pairs=4, **attributes):
    feeds = {"x": random(2, 4, 7, 8)}
    return with_tables(form, f"y = {call(form, 'x', **attributes)}", feeds, pairs=pairs)


def block(form, wide, pairs=4, **attributes):
    turn = "Transpose<perm = [0, 2, 1, 3]>"
    nodes = " ".join(f"{n}p = MatMul(x, w{n})" for n in "qkv")
    if not wide:
        nodes += "".join(f" {n}r = Reshape({n}p, heads) {n}t = {turn}({n}r)" for n in "qkv")
    last = "p" if wide else "t"
    nodes += "".join(f" {n} = {call(form, n + last, **attributes)}" for n in "qk")
    nodes += " keys = Unsqueeze(keep, middle) mask = Expand(keys, square) "
    if wide:
        nodes += "y = Attention<q_num_heads = 4, kv_num_heads = 4>(q, k, vp, mask)"
    else:
        nodes += f"o = Attention(q, k, vt, mask) ot = {turn}(o) y = Reshape(ot, width)"
    constants = dict(zip(("wq", "wk", "wv"), np.split(random(32, 96) / 9, 3, 1), strict=True))
    constants |= {"heads": ints(0, 0, 4, 8), "width": ints(0, 0, 32), "middle": ints(1, 2)}
    nodes = f"length = Shape<start = 1>(keep) square = Concat<axis = 0>(length, length) {nodes}"
    feeds = {"x": random(2, 7, 32) / 9, "keep": KEEP}
    return with_tables(form, nodes, feeds, constants, pairs, {"x": "b, n, 32", "keep": "b, n"})


@pytest.mark.parametrize("span", [0, 6, 8])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("form", CALLS)
def test_each_form_turns_as_in_float64(form, interleaved, span):
    pairs = span // 2 or 4
    snippet = alone(form, pairs, num_heads=4, interleaved=interleaved, rotary_embedding_dim=span)
    session = checked_session(snippet)
    assert families(session)["rotary"] == 1

    given = snippet.feeds | snippet.constants
    turns = given["cos"].astype("complex128") + 1j * given["sin"]
    turns = turns if form == "rows" else turns[POSITIONS]
    real = np.arange(pairs) * (1 + interleaved)
    imaginary = real + (1 if interleaved else pairs)
    expected = given["x"].astype("float64")
    turned = (expected[..., real] + 1j * expected[..., imaginary]) * turns[:, None]
    expected[..., real], expected[..., imaginary] = turned.real, turned.imag
    np.testing.assert_allclose(session.run(None, snippet.feeds)[0], expected, rtol=0, atol=4e-6)


@pytest.mark.parametrize("place", ["subgraph", "function"])
def test_it_is_found_anywhere(place):
    assert runs_on(alone("positions"), place)["rotary"] == 1


@pytest.mark.parametrize("given", [{}, {"pairs": 2, "rotary_embedding_dim": 4, "interleaved": 1}])
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("form", CALLS)
def test_a_block_reads_its_heads_in_place_and_skips_its_padding(form, wide, given):
    snippet = block(form, wide, num_heads=4, **given)
    session = checked_session(snippet)
    counts = families(session)
    assert (counts["gemm"], counts["rotary"], counts["attention"]) == (1, 2, 1)
    assert "Transpose" not in counts

    [expected] = session.run(None, snippet.feeds)
    [result] = ow.Session(snippet.model(), padding="skip").run(None, snippet.feeds)
    np.testing.assert_allclose(result, expected * KEEP[..., None], atol=1e-6)
    assert expected[~KEEP].all()


@pytest.mark.parametrize("form", CALLS)
def test_keys_of_one_width_are_added_to_a_cache_in_place(form):
    past = dict(zip(("past_k", "past_v"), random(2, 2, 4, 3, 8), strict=True))
    snippet = block(form, wide=True, num_heads=4).but(
        ("y = Attention", "y, all_k, all_v = Attention"),
        ("vp, mask)", "vp, , past_k, past_v)"),
        feeds=past,
        outputs=dict.fromkeys(("y", "all_k", "all_v"), "float32"),
    )
    counts = runs_on(snippet)
    assert (counts["rotary"], counts["append_heads"], counts["attention"]) == (2, 2, 1)
    assert "Transpose" not in counts


def test_microsofts_counts_the_heads_by_its_tables():
    assert runs_on(block("microsoft", wide=True))["rotary"] == 2


def test_a_part_that_is_cut_off_first_becomes_one_node():
    nodes = f"""part, rest = Split<axis = 3>(x, parts) z = {call("rows", "part")}
        y = Concat<axis = -1>(z, rest)"""
    snippet = with_tables("rows", nodes, {"x": random(2, 4, 7, 11)}, {"parts": ints(8, 3)})
    [rotation] = checked_session(snippet).explain().where(route="native")
    assert "Split, RotaryEmbedding, Concat" in rotation.reason


def test_one_sequences_tables_serve_a_batch():
    """As PyTorch exports them, and as the standard's reference takes them."""
    whole = alone("rows")
    first = {name: whole.feeds[name][:1] for name in ("cos", "sin")}
    repeated = whole.but(feeds={name: table.repeat(2, 0) for name, table in first.items()})
    single = whole.but(feeds=first)
    assert_close(
        ow.Session(single.model()).run(None, single.feeds),
        stock_session(repeated.model(), optimise=False).run(None, repeated.feeds),
    )


@pytest.mark.parametrize("form", ["positions", "microsoft"])
def test_negative_positions_count_from_the_end_of_the_tables(form):
    snippet = alone(form)
    from_the_end = snippet.feeds | {"at": POSITIONS - len(snippet.constants["cos"])}
    assert_close(
        ow.Session(snippet.model()).run(None, from_the_end),
        stock_session(snippet.model(), optimise=False).run(None, snippet.feeds),
    )


@pytest.mark.parametrize("positions", [POSITIONS[:, :1], POSITIONS + 1, POSITIONS - 11])
def test_positions_that_do_not_fit_are_an_error(positions):
    snippet = alone("positions").but(declared={"at": "b, n"})
    session = checked_session(snippet)
    assert families(session)["rotary"] == 1
    with pytest.raises(Exception, match=r"reshaped|out of data bounds"):
        session.run(None, snippet.feeds | {"at": positions})


def test_float16_is_taken():
    assert "rotary" in runs_on(alone("positions").as_type("float16"))


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (alone("microsoft").but(feeds={"at": ints(2)}), "a position for each token"),
        (alone("microsoft", scale=2.0), "a scale or a packed batch"),
        (alone("rows").but(declared={"cos": "2, 7, n"}), "the width of its tables"),
        (alone("rows").but(declared={"x": "2, 4, 7, n"}), "a number for each pair"),
        (alone("microsoft", num_heads=4, rotary_embedding_dim=4), "a number for each pair"),
        (alone("microsoft", 2, num_heads=2, rotary_embedding_dim=4), "another number of heads"),
        (alone("rows", num_heads=4).but(feeds={"x": random(2, 7, 32)}), "side by side again"),
        (also_returning(block("rows", wide=True, num_heads=4), "k"), "side by side again"),
    ],
)
def test_other_forms_stay_with_their_reason(snippet, reason):
    assert_left(snippet, reason)
