"""Half models that turn their heads in float32, as ModernBERT does."""

import numpy as np
import pytest
from support.fusion import Snippet, ints, random
from support.lowering import checked_session, needs_vectors
from support.models import stock_session

pytestmark = needs_vectors
LAID_OUT = "r = Reshape(x, heads) t = Transpose<perm = [0, 2, 1, 3]>(r) h = Cast<to = 1>(t)"
CAST_FIRST = "t = Cast<to = 1>(x) r = Reshape(t, heads) h = Transpose<perm = [0, 2, 1, 3]>(r)"
WIDENED = Snippet(
    f"""{LAID_OUT} wide_cos = Cast<to = 1>(cos) wide_sin = Cast<to = 1>(sin)
    a = Slice(h, nought, half, last) b = Slice(h, half, end, last) n = Neg(b)
    j = Concat<axis = -1>(n, a) c = Mul(h, wide_cos) s = Mul(j, wide_sin) z = Add(c, s)
    y = Cast<to = 10>(z)""",
    {"x": random(2, 7, 32), **dict(zip(("cos", "sin"), random(2, 7, 8) / 3, strict=True))},
    {"nought": ints(0), "half": ints(4), "end": ints(8), "last": ints(-1)},
).but(constants={"heads": ints(0, 0, 4, 8)})
HALF = WIDENED.as_type("float16")


def left_to_onnxruntime(snippet):
    """Once the results have shown the bits of the nodes as they were written."""
    session = checked_session(snippet)
    expected = stock_session(snippet.model(), optimise=False).run(None, snippet.feeds)
    for got, want in zip(session.run(None, snippet.feeds), expected, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    return [row.op_type for row in session.explain() if row.route != "native"]


@pytest.mark.parametrize("edits", [[], [(LAID_OUT, CAST_FIRST)]])
def test_the_casts_and_the_transpose_go_into_one_node(edits):
    assert left_to_onnxruntime(HALF.but(*edits)) == []


def test_widened_heads_that_are_also_read_are_still_made():
    snippet = HALF.but(outputs={"y": "float16", "h": "float32"})
    assert left_to_onnxruntime(snippet).count("Cast") == 1


@pytest.mark.parametrize(
    "snippet",
    [
        HALF.but(feeds={"sin": WIDENED.feeds["sin"]}),
        HALF.but(feeds={"x": WIDENED.feeds["x"]}),
        HALF.but(outputs={"y": "float16", "z": "float32"}),
        HALF.but(("to = 10", "to = 11"), outputs={"y": "float64"}),
    ],
)
def test_nothing_is_rounded_that_the_graph_keeps_in_float32(snippet):
    assert "Cast" in left_to_onnxruntime(snippet)
