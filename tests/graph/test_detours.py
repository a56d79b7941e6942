"""Transposes that an exporter puts before it takes a part of a tensor."""

import numpy as np
import pytest
from support.fusion import Snippet, ints, random
from support.lowering import needs_vectors, runs_on

pytestmark = needs_vectors
PRODUCT = Snippet("t = MatMul(x, w) ", {"x": random(2, 5, 32) / 9}, {"w": random(32, 48) / 9})


def followed_by(nodes, **constants):
    return PRODUCT.but((PRODUCT.nodes, PRODUCT.nodes + nodes), constants=constants)


@pytest.mark.parametrize(("order", "left"), [([1, 0, 2], 0), ([1, 2, 0], 1)])
def test_an_index_is_taken_without_a_transpose(order, left):
    nodes = f"u = Transpose<perm = {order}>(t) g = Gather(u, first) y = Softmax(g)"
    assert runs_on(followed_by(nodes, first=np.array(0))).get("Transpose", 0) == left


@pytest.mark.parametrize(
    ("order", "axis", "left"),
    [([2, 0, 3, 4, 1], 0, 0), ([4, 0, 2, 1, 3], -3, 0), ([2, 0, 3, 1, 4], 0, 1)],
)
def test_a_stack_is_taken_apart_before_its_last_axis_moves(order, axis, left):
    snippet = followed_by(
        f"""r = Reshape(t, stacked) u = Transpose<perm = {order}>(r)
        a, b, c = Split<axis = {axis}, num_outputs = 3>(u)
        q = Squeeze(a, axis) k = Squeeze(b, axis) v = Squeeze(c, axis)
        d = Sub(q, k) e = Mul(d, v) y = Softmax(e)""",
        stacked=ints(0, 0, 3, 4, 4),
        axis=ints(axis),
    )
    assert runs_on(snippet).get("Split", 0) == left
