"""The Concat by which a decoder grows its cache."""

import numpy as np
import pytest
from support.fusion import Snippet, ints, random
from support.lowering import needs_vectors, runs_on
from support.models import parse, stock_session

import opwright as ow

pytestmark = needs_vectors
STEP = Snippet(
    """r = Reshape(x, heads) new = Transpose<perm = [0, 2, 1, 3]>(r)
    present = Concat<axis = -2>(past, new) kt = Transpose<perm = [0, 1, 3, 2]>(present)
    s = MatMul(new, kt) w = Softmax(s) y = MatMul(w, present)""",
    {"x": random(2, 3, 32) / 3, "past": random(2, 4, 5, 8) / 3},
    {"heads": ints(0, 0, 4, 8)},
    outputs={"y": "float32", "present": "float32"},
    declared={"x": "b, n, 32", "past": "b, 4, p, 8"},
)


@pytest.mark.parametrize("place", ["graph", "subgraph", "function"])
def test_it_reads_the_new_heads_in_place(place):
    assert runs_on(STEP, place).keys() - {"If"} == {"append_heads", "attention"}


HEADS = " ".join(
    f"{n}p = MatMul(x, w{n}) {n}r = Reshape({n}p, heads) {n} = Transpose<perm = [0, 2, 1, 3]>({n}r)"
    for n in "qkv"
)
LAYER = Snippet(
    f"""{HEADS} keys = Concat<axis = 2>(past, k) values = Concat<axis = 2>(old, v)
    kt = Transpose<perm = [0, 1, 3, 2]>(keys) s = MatMul(q, kt) w = Softmax(s)
    y = MatMul(w, values)""",
    STEP.feeds | {"old": -STEP.feeds["past"]},
    STEP.constants | dict(zip(("wq", "wk", "wv"), random(3, 32, 32) / 9, strict=True)),
    outputs=dict.fromkeys(("y", "keys", "values"), "float32"),
    declared=STEP.declared | {"old": "b, 4, p, 8"},
)


@pytest.mark.parametrize("place", ["graph", "subgraph"])
def test_the_projections_behind_a_cache_are_one_product(place):
    counts = runs_on(LAYER, place)
    assert (counts["gemm"], counts["append_heads"], counts["attention"]) == (1, 2, 1)


@pytest.mark.parametrize(
    "edit",
    [
        ("MatMul(w, values)", "MatMul(w, keys)"),
        ("w = Softmax(s)", "m = ReduceMax(values) t = Add(s, m) w = Softmax(t)"),
        ("s = MatMul(q, kt)", "qq = Add(q, v) s = MatMul(qq, kt)"),
    ],
)
def test_a_cache_that_is_read_in_other_ways_stays_right(edit):
    assert runs_on(LAYER.but(edit))["append_heads"] == 2


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "past", [(2, 4, 0, 8), (1, 4, 0, 8), (0, 4, 0, 8), (2, 4, 1, 8), (2, 4, 1301, 8)]
)
def test_the_cache_has_the_bits_that_onnxruntime_gives(past, threads):
    model, feeds = STEP.model(), STEP.feeds | {"past": random(*past)}
    [expected] = stock_session(model, optimise=False).run(["present"], feeds)
    [result] = ow.Session(model, threads=threads).run(["present"], feeds)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    "snippet",
    [
        STEP.but(("(past, new)", "(new, past)")),
        STEP.but(("(past, new)", "(past, new, new)")),
        STEP.but(
            ("present = Concat<axis = -2>(past", "a = Neg(past) present = Concat<axis = 2>(a")
        ),
        STEP.as_type("float16"),
    ],
)
def test_other_joins_are_left(snippet):
    counts = runs_on(snippet)
    assert "append_heads" not in counts and counts["Concat"] == 1


def test_a_model_without_attention_is_left():
    body = "y = Concat<axis = 2>(past, x)"
    assert runs_on(Snippet(body, dict.fromkeys(("past", "x"), random(1, 2, 3, 4)))) == {"Concat": 1}


@pytest.mark.parametrize("past", [(1, 2, 3, 4), (2, 1, 3, 4), (2, 2, 3, 5), (2, 2, 4)])
def test_a_cache_that_does_not_fit_is_named(past):
    body = "y = ai.opwright.AppendHeads(past, x)"
    session = ow.Session(parse(f"g (float[] past, float[] x) => (float[] y) {{ {body} }}"))
    with pytest.raises(
        ValueError, match=r"the cache has shape \[.*may differ only in their length"
    ):
        session.run(None, {"past": random(*past), "x": random(2, 2, 1, 4)})
