"""A quantised embedding table that the output layer dequantises."""

import numpy as np
import pytest
from support.fusion import PLACES, Snippet, floats, ints, random
from support.lowering import families, needs_vectors
from support.models import stock_session

import opwright as ow

pytestmark = needs_vectors
CODES = np.random.default_rng(0).integers(0, 256, (400, 48)).astype("uint8")
CODES[:2] = [[0], [255]]
SCALE = floats(0.0123)
TIED = Snippet(
    """rows = Gather(table, ids) e = DequantizeLinear(rows, scale, zero) h = Add(e, x)
    turned = Transpose(table) w = DequantizeLinear(turned, scale, zero) y = MatMul(h, w)""",
    {"ids": ints(3, 0, 159)[None], "x": random(1, 3, 48)},
    {"table": CODES, "scale": SCALE, "zero": np.uint8(131)},
    declared={"ids": "b, n", "x": "b, n, 48"},
)
SIGNED = (CODES.astype(int) - 128).astype("int8")
SPELLINGS = {
    "as ONNX Runtime writes it": TIED,
    "turned afterwards": TIED.but(
        ("turned = Transpose(table) w = DequantizeLinear(turned,", "v = DequantizeLinear(table,"),
        ("y = MatMul", "w = Transpose <perm = [1, 0]> (v) y = MatMul"),
    ),
    "stored twice": TIED.but(("turned = Transpose(table)", ""), constants={"turned": CODES.T}),
    "the greatest zero": TIED.but(constants={"zero": np.uint8(255)}),
    "signed": TIED.but(constants={"table": SIGNED, "zero": np.int8(-128)}),
    "no zero": TIED.but((", zero", ""), constants={"table": SIGNED}),
}


def assert_right(snippet, session):
    zero = int(snippet.constants["zero"]) if "zero" in snippet.nodes else 0
    table = (snippet.constants["table"].astype("float64") - zero) * SCALE
    h = table[snippet.feeds["ids"]] + snippet.feeds["x"]
    bound = (h.shape[-1] + 4) * np.finfo("float32").eps / 2 * (np.abs(h) @ np.abs(table.T))
    [y] = session.run(None, snippet.feeds)
    assert y.dtype == "float32" and (np.abs(y - h @ table.T) <= bound).all()


@pytest.mark.parametrize("name", SPELLINGS)
def test_the_table_is_not_dequantised(name):
    snippet = SPELLINGS[name]
    session = ow.Session(snippet.model())
    assert families(session) == {"Gather": 1, "DequantizeLinear": 1, "Add": 1, "gemm": 1}
    assert_right(snippet, session)


@pytest.mark.parametrize("place", PLACES)
def test_anywhere_and_in_a_saved_file(place):
    saved = ow.optimize(TIED.model(place))
    assert families(ow.Session(saved))["gemm"] == (2 if place == "subgraph" else 1)
    assert sum(t.data_type == t.FLOAT16 for t in saved.graph.initializer) == 1
    for session in (stock_session(saved, library=True), stock_session(ow.expand(saved))):
        assert_right(TIED, session)


@pytest.mark.parametrize("precision", ["int8", "bf16", "fp16"])
def test_no_precision_rounds_its_input(precision):
    assert_right(TIED, ow.Session(TIED.model(), precision=precision))


@pytest.mark.parametrize(
    "snippet",
    [
        TIED.but(("(rows, scale", "(rows, other"), constants={"other": 2 * SCALE}),
        TIED.but(("MatMul(h,", "MatMul(e,")),
        TIED.but(feeds={"table": CODES}),
        TIED.but(feeds={"scale": SCALE}),
        TIED.but(
            ("(turned, scale, zero)", "(turned, scales)"), constants={"scales": random(400) / 99}
        ),
    ],
    ids=["not tied", "static QDQ", "a fed table", "a fed scale", "a scale for each column"],
)
def test_other_forms_stay_as_they_are(snippet):
    session = ow.Session(snippet.model())
    assert "gemm" not in families(session)
    expected = stock_session(snippet.model()).run(None, snippet.feeds)
    np.testing.assert_array_equal(session.run(None, snippet.feeds)[0], expected[0])


def test_without_our_products_nothing_changes():
    saved = ow.optimize(TIED.model(), disable=["gemm"])
    assert [node.op_type for node in saved.graph.node].count("DequantizeLinear") == 2
    assert all(t.data_type != t.FLOAT16 for t in saved.graph.initializer)
