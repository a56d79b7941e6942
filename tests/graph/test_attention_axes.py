"""Attention whose scores lie in any order of axes, as tf2onnx makes them of Einsums."""

from itertools import permutations

import numpy as np
import pytest
from support.fusion import Snippet, assert_close, floats, ints, random
from support.lowering import checked_session, families, needs_vectors, runs_on
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
ORDERS = ["".join(order) for order in permutations("bhqk")]


def turn(name, source, given, wanted):
    return f"{name} = Transpose<perm = {[given.index(axis) for axis in wanted]}>({source}) "


def spelled(order, *, keys_first, values_first, merged, fused=False, softmax="k", outer="bh", n=3):
    """Unless `softmax` or `outer` is given, this is attention however it is laid out."""
    sizes = {"b": n, "h": 3, "q": 3, "k": 3}  # alike, so that no mix-up shows in a shape
    scores, weights = "kq" if keys_first else "qk", "kq" if values_first else "qk"
    rank = "b" if merged else "bh"

    def product(name, a, b, b_turned):
        """Each operand is [..., tokens, size], and `b_turned` says which of them is transposed."""
        if fused:
            flag = "transB" if b_turned else "transA"
            return f"{name} = com.microsoft.FusedMatMul<{flag} = 1>({a}, {b}) "
        view = turn(f"{name}_t", b if b_turned else a, rank + "xy", rank + "yx")
        return view + f"{name} = MatMul({f'{a}, {name}_t' if b_turned else f'{name}_t, {b}'}) "

    nodes = "".join(
        f"{x} = Reshape({x}4, flat) " if merged else f"{x} = Identity({x}4) " for x in "qkv"
    )
    nodes += product("s", *scores, True) + "s5 = Reshape(s, five) s4 = Squeeze(s5, last) "
    nodes += turn("t", "s4", "bh" + scores, order)
    nodes += f"u = Mul(t, half) m = Add(mask, u) w = Softmax<axis = {order.index(softmax)}>(m) "
    nodes += turn("w4", "w", order, outer + weights)
    nodes += "wv = Reshape(w4, square) " if merged else "wv = Identity(w4) "
    nodes += product("o", "v", "wv", False) if values_first else "o = MatMul(wv, v) "
    nodes += "y = Reshape(o, result)"
    shape = [sizes[axis] if axis in "bk" else 1 for axis in order]
    return Snippet(
        nodes,
        dict(zip(("q4", "k4", "v4"), random(3, n, 3, 3, 8) / 3, strict=True))
        | {"mask": random(*shape)},
        {"flat": ints(-1, 3, 8), "five": ints(-1, 3, 3, 3, 1), "last": ints(4), "half": floats(0.5)}
        | {"square": ints(-1, 3, 3), "result": ints(-1, 3, *((8, 3) if values_first else (3, 8)))},
    )


def truth(snippet, order, values_first):
    q, k, v, mask = (array.astype("float64") for array in snippet.feeds.values())
    weights = np.exp(q @ k.swapaxes(2, 3) / 2 + np.einsum(f"{order}->bhqk", mask))
    result = (weights / weights.sum(-1, keepdims=True)) @ v
    return (result.swapaxes(2, 3) if values_first else result).astype("float32")


def choices(order):
    drawn = np.random.default_rng(ORDERS.index(order)).random(4) < 0.5
    return dict(zip(("keys_first", "values_first", "merged", "fused"), drawn.tolist(), strict=True))


@pytest.mark.parametrize("order", ORDERS)
def test_any_order_runs_on_the_kernel(order):
    for how in (choices(order), {name: not flag for name, flag in choices(order).items()}):
        snippet = spelled(order, **how)
        session = ow.Session(snippet.model())
        counts = families(session)
        assert counts["attention"] == 1 and not counts.keys() & {"MatMul", "FusedMatMul", "Softmax"}
        expected = truth(snippet, order, how["values_first"])
        assert_close(session.run(None, snippet.feeds), [expected])


@pytest.mark.parametrize("order", ORDERS[::5])
@pytest.mark.parametrize("change", [{"softmax": "q"}, {"softmax": "h"}, {"outer": "hb"}], ids=str)
def test_what_only_looks_like_attention_stays_right(order, change):
    assert "attention" not in runs_on(spelled(order, **choices(order), **change))


@pytest.mark.parametrize("order", ["bhkq", "qkbh"])
def test_a_batch_of_one_and_an_open_one(order):
    how = {"keys_first": True, "values_first": False, "merged": True}
    assert runs_on(spelled(order, **how, n=1))["attention"] == 1
    mask = ", ".join({"b": "n", "k": "3"}.get(axis, "1") for axis in order)
    declared = dict.fromkeys(("q4", "k4", "v4"), "n, 3, 3, 8") | {"mask": mask}
    assert runs_on(spelled(order, **how).but(declared=declared))["attention"] == 1


def test_a_factor_of_onnxruntimes_product_is_kept():
    snippet = spelled("bhkq", keys_first=True, values_first=True, merged=True, fused=True)
    assert runs_on(snippet.but((" = 1>(", " = 1, alpha = 0.3>(")))["attention"] == 1


def test_weights_that_are_an_output_keep_their_layout():
    snippet = also_returning(spelled("kbqh", **choices("kbqh")), "w")
    assert "attention" not in families(checked_session(snippet))


def test_an_older_softmax_takes_the_later_axes_too():
    snippet = spelled("bhkq", keys_first=True, values_first=False, merged=True)
    old = snippet.but(("Squeeze(s5, last)", "Squeeze<axes = [4]>(s5)"), opset=12)
    assert "attention" not in runs_on(old)
