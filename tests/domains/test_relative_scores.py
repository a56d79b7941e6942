"""The bias that DeBERTa's attention makes of relative positions."""

import numpy as np
import pytest
from support.contracts import assert_meets_contract, normal
from support.fusion import Snippet, assert_close, floats, ints, random
from support.lowering import assert_left, checked_session, families, needs_vectors, runs_on
from support.models import parse, stock_session
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
KEEP = np.arange(7) < np.array([[7], [3], [5]])
DISTANCES = np.arange(7)[:, None] - np.arange(7)
SWAP, TURN = "Transpose<perm = [0, 2, 1]>", "Transpose<perm = [0, 2, 1, 3]>"
HEADS = " ".join(
    f"{n}p = MatMul(x, w{n}) {n}r = Reshape({n}p, heads) {n}t = {TURN}({n}r) "
    f"{n} = Reshape({n}t, merged)"
    for n in "qkv"
)
SIDE = f"""{{0}}all = Tile({{0}}table, repeats) {{0}}rows = {SWAP}({{0}}all)
    {{0}}by = MatMul({{0}}, {{0}}rows) {{0}}each = Expand({{0}}index, planes)
    {{0}}picked = GatherElements<axis = -1>({{0}}by, {{0}}each)"""
BLOCK = Snippet(
    f"""b = Shape<end = 1>(x) n = Shape<start = 1, end = 2>(x) bh = Mul(b, four)
    merged = Concat<axis = 0>(bh, n, eight) planes = Concat<axis = 0>(bh, n, n)
    parted = Concat<axis = 0>(b, four, n, n) results = Concat<axis = 0>(b, four, n, eight)
    repeats = Concat<axis = 0>(b, one, one) {HEADS} {SIDE.format("q")} {SIDE.format("k")}
    first = Div(qpicked, root) begun = Add(first, zero) turned = {SWAP}(kpicked)
    second = Mul(turned, third) bias = Add(begun, second)
    kk = {SWAP}(k) plain = MatMul(q, kk) s3 = Add(plain, bias) s = Reshape(s3, parted)
    rows = Unsqueeze(keep, odd) columns = Unsqueeze(keep, middle) both = And(rows, columns)
    m = Where(both, s, lowest) w = Softmax(m) w3 = Reshape(w, planes) o3 = MatMul(w3, v)
    o = Reshape(o3, results) ot = {TURN}(o) y = Reshape(ot, width)""",
    {
        "x": random(3, 7, 32) / 9,
        "keep": KEEP,
        "qindex": np.clip(5 + DISTANCES, 0, 9)[None],
        "kindex": np.clip(DISTANCES // 2 - 4, -10, -1)[None],
    },
    {
        **dict(zip(("wq", "wk", "wv"), np.split(random(32, 96) / 9, 3, 1), strict=True)),
        **dict(zip(("qtable", "ktable"), random(2, 4, 10, 8) / 3, strict=True)),
        **{"heads": ints(0, 0, 4, 8), "width": ints(0, 0, 32), "middle": ints(1, 2)},
        **{"one": ints(1), "four": ints(4), "eight": ints(8), "odd": ints(1, 3)},
        **{"root": floats(3.5), "third": floats(1 / 3), "zero": floats(0)},
        "lowest": floats(np.finfo("float32").min),
    },
    declared={"x": "b, n, 32", "keep": "b, n", "qindex": "1, n, n", "kindex": "1, n, n"},
)
QUERIES_ALONE = BLOCK.but(("Add(begun, second)", "Identity(begun)"), (SIDE.format("k"), "")).but(
    (f"turned = {SWAP}(kpicked)", ""), ("second = Mul(turned, third)", "")
)
FIRST_TOKEN = ("y = Reshape(ot, width)", "all = Reshape(ot, width) y = Gather<axis = 1>(all, one)")
SPARED = {"GatherElements", "MatMul", "Tile", "Transpose"}


def with_fixed_sizes(**constants):
    """As exporters write that: the tables and the indices repeated, in constants."""
    edits = [(f"{n}all = Tile({n}table, repeats)", "") for n in "qk"]
    edits += [(f"{n}each = Expand({n}index, planes)", "") for n in "qk"]
    repeated = {f"{n}all": np.tile(BLOCK.constants[f"{n}table"], (3, 1, 1)) for n in "qk"}
    repeated |= {f"{n}each": np.tile(BLOCK.feeds[f"{n}index"], (12, 1, 1)) for n in "qk"}
    return BLOCK.but(*edits, constants=repeated | constants, declared={})


@pytest.mark.parametrize(
    "snippet", [BLOCK, QUERIES_ALONE, with_fixed_sizes()], ids=["both", "queries", "fixed"]
)
def test_a_block_reads_its_heads_in_place_from_one_product(snippet):
    counts = runs_on(snippet)
    assert (counts["gemm"], counts["relative_scores"], counts["attention"]) == (1, 1, 1)
    assert SPARED.isdisjoint(counts)


def test_it_is_named_after_the_gather_and_can_be_disabled():
    model = BLOCK.model()
    for node in model.graph.node:
        node.name = node.output[0]
    [row] = ow.Session(model).explain().where(op_type="RelativeScores")
    assert (row.node, row.reason.count("GatherElements")) == ("qpicked", 2)
    assert families(ow.Session(model, disable=["relative_scores"]))["GatherElements"] == 2


MASKS = {
    "right": KEEP,
    "left": KEEP[:, ::-1],
    "holes": np.array([[1, 1, 0, 1, 0, 0, 1], [0, 1, 0, 0, 0, 0, 1], [0, 1, 1, 1, 0, 0, 0]], bool),
    "empty": KEEP & np.array([[True], [False], [True]]),
}


@pytest.mark.parametrize("keep", MASKS.values(), ids=MASKS)
def test_padding_is_skipped(keep):
    pooled = BLOCK.but(FIRST_TOKEN, ("(all, one)", "(all, nought)"), feeds={"keep": keep}).but(
        constants={"nought": np.array(0)}
    )
    assert "are skipped" in checked_session(pooled).explain().notes[-1]

    model = BLOCK.model()
    [expected] = stock_session(model, optimise=False).run(None, pooled.feeds)
    result = ow.Session(model, padding="skip").run(None, pooled.feeds)
    assert_close(result, [expected * keep[..., None]])


def test_a_sequence_gets_the_same_bits_alone_as_padded():
    session = ow.Session(BLOCK.model())
    alone = {"x": BLOCK.feeds["x"][1:2, :3], "keep": KEEP[1:2, :3]}
    alone |= {name: BLOCK.feeds[name][:, :3, :3] for name in ("qindex", "kindex")}
    np.testing.assert_array_equal(
        session.run(None, alone)[0], session.run(None, BLOCK.feeds)[0][1:2, :3]
    )


def test_near_misses_say_why():
    by_head = np.random.default_rng(0).integers(0, 10, (12, 7, 7))
    fed = BLOCK.but(feeds={"qindex": by_head}, declared={})
    assert_left(fed, "'qindex' is not known to be one matrix for all the heads")
    assert_left(with_fixed_sizes(keach=by_head), "'keach' is not known to be one matrix")
    assert_left(with_fixed_sizes(qall=random(12, 10, 8)), "is not known to be one table for each")
    one_row = BLOCK.but(feeds={"kindex": by_head[:1, :1]}, declared={})
    assert_left(one_row, "'kindex' is not known to have an index for each score")
    one_plane = with_fixed_sizes(qeach=by_head[:1])
    assert_left(one_plane, "the bias is not known to have one score for each query and key")
    assert_left(also_returning(BLOCK, "kby"), "'kby' is also a graph output")


@pytest.mark.parametrize(
    "edits",
    [
        [(f"turned = {SWAP}(kpicked)", "turned = Identity(kpicked)")],
        [("Add(first, zero)", "Add(first, root)")],
        [("Div(qpicked, root)", "Div(root, qpicked)")],
        [("<axis = -1>(qby, qeach)", "<axis = 1>(qby, few)")],
    ],
)
def test_another_sum_is_not_taken_for_it(edits):
    few = np.tile(np.abs(DISTANCES), (12, 1, 1))
    assert "relative_scores" not in runs_on(BLOCK.but(*edits, constants={"few": few}, declared={}))


def test_tables_for_the_other_tokens_keep_the_projections_apart():
    counts = runs_on(BLOCK.but(("MatMul(k, krows)", "MatMul(v, krows)")))
    assert (counts["gemm"], counts["relative_scores"]) == (3, 1)


NAMES = "q", "qt", "qi", "k", "kt", "ki", "live"
TYPES = "float", "float", "int64", "float", "float", "int64", "bool"


def scores(*inputs, attributes=""):
    given = [(t, n, x) for t, n, x in zip(TYPES, NAMES, inputs, strict=False) if x is not None]
    names = ", ".join('""' if x is None else n for n, x in zip(NAMES, inputs, strict=False))
    model = parse(
        f"g ({', '.join(f'{t}[] {n}' for t, n, _ in given)}) => (float[] y) "
        f"{{ y = ai.opwright.RelativeScores{attributes}({names}) }}"
    )
    return ow.Session(model).run(None, {name: x for _, name, x in given})[0]


def side(heads, rows, others, length=None):
    x, table = normal("float32", heads, (heads[1], rows, heads[3]))
    shape = length or heads[2], others
    return x, table, np.random.default_rng(shape).integers(-rows, rows, shape)


@pytest.mark.parametrize(
    ("queries", "keys", "size", "rows"),
    [(1, 1, 1, 1), (100, 45, 33, 301), (43, 130, 64, 17), (50, 3, 1100, 70), (2, 3, 0, 4)],
)
def test_any_sizes_and_indices_meet_the_contract(queries, keys, size, rows):
    inputs = *side((2, 3, queries, size), rows, keys), *side((2, 3, keys, size), rows + 5, queries)
    result = scores(*inputs, attributes="<q_scale = -0.5, k_scale = 3.0>")
    options = {"domain": "ai.opwright", "q_scale": -0.5, "k_scale": 3.0}
    assert_meets_contract("RelativeScores", result, *inputs, **options)


def test_packed_tokens_give_zeros_for_the_others():
    live = np.random.default_rng(0).random((5, 90)) < np.array([[1], [0], [0.6], [0], [0.05]])
    live[3, 20:75] = True
    heads = 1, 2, live.sum(), 8
    inputs = *side(heads, 40, 90, 90), *side(heads, 200, 90, 90), live
    result = scores(*inputs)
    assert_meets_contract("RelativeScores", result, *inputs, domain="ai.opwright")
    assert not result[1].any()
    with pytest.raises(ValueError, match="one row for each token that Live marks"):
        scores(*inputs[:-1], ~live)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {1: np.zeros((2, 4, 5), "float32")},
            r"QTable has shape \[2, 4, 5\] but must be \[2 heads",
        ),
        ({2: np.zeros((2, 3, 5), "int64")}, r"QIndex has shape \[2, 3, 5\] but must be \[3, 5\]"),
        ({3: np.zeros((1, 2, 4, 6), "float32")}, r"K has shape .* length: \[1, 2, 5\]"),
        ({5: np.zeros((3, 5), "int64")}, r"KIndex has shape \[3, 5\] but must be \[5, 3\]"),
        ({2: np.full((3, 5), 4)}, "QIndex holds 4, but its table has 4 rows"),
        ({5: np.full((5, 3), -5)}, "KIndex holds -5"),
        ({4: None}, "K, KTable and KIndex must be given together"),
    ],
)
def test_bad_inputs_are_named(changes, message):
    inputs = *side((1, 2, 3, 6), 4, 5), *side((1, 2, 5, 6), 4, 3)
    with pytest.raises(ValueError, match=message):
        scores(*(changes.get(index, x) for index, x in enumerate(inputs)))
