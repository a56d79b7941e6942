"""Each small number of rows has a tile of its own, and all of them give a row the same bits."""

import pytest
from support.contracts import ISAS, assert_meets_contract, normal
from support.models import parse

import opwright as ow


@pytest.mark.parametrize("isa", [isa for isa in ISAS if isa != "scalar"])
@pytest.mark.parametrize("held_by", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(
    ("depth", "columns"), [(1, 32), (3, 144), (17, 64), (22, 177), (640, 304), (2101, 133)]
)
def test_a_row_does_not_depend_on_how_many_come_with_it(isa, held_by, depth, columns):
    x, w, bias, rest = normal("float32", (8, depth), (depth, columns), (columns,), (8, columns))
    w = w.astype(held_by).astype("float32")
    if held_by == "bfloat16":
        w[0, 1] = 2.0**-100  # which float16 does not hold
    graph = (
        f"g (float[m, {depth}] x, float[m, {columns}] r) => (float[m, {columns}] p, "
        f"float[m, {columns}] y) {{ p = MatMul(x, w) y = ai.opwright.MatMul(x, w, bias, r) }}"
    )
    session = ow.Session(parse(graph, w=w, bias=bias), isa=isa)
    assert {row.route for row in session.explain()} == {"native"}
    whole = session.run(None, {"x": x, "r": rest})
    assert_meets_contract("MatMul", whole[0], x, w)
    for rows in range(1, len(x)):
        parts = session.run(None, {"x": x[:rows], "r": rest[:rows]})
        assert [part.tobytes() for part in parts] == [full[:rows].tobytes() for full in whole]
