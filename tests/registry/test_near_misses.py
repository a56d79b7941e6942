import re

import pytest

import opwright as ow


def pattern(op, x):
    return op.Mul(x, op.Tanh(op.LeakyRelu(op.Exp(x), alpha=0.5)))


@pytest.fixture(autouse=True)
def operator():
    schema = {"inputs": ["X"], "outputs": ["Y"]}
    spellings = [pattern, lambda op, x: op.Div(x, op.Cosh(op.Cos(op.Sin(x))))]
    with ow.register_operator(
        "Mine", "test.near", schema=schema, kernel=abs, fusions={"mine": spellings}
    ):
        yield


def model(first="Exp", alpha=0.5, last="Mul", other=False):
    g = ow.GraphBuilder()
    x, z = (g.input(name, "float32", [4]) for name in "xz")
    inner = g.LeakyRelu(*g.node(first, x, name="first"), alpha=alpha, name="leaky")
    g.output(*g.node(last, g.Tanh(inner, name="tanh"), z if other else x, name="last"))
    return g.model()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            {"first": "Log"},
            "3 of the pattern's 4 .* from Log node 'first', where the pattern has Exp",
        ),
        ({"alpha": 0.25}, "LeakyRelu node 'leaky' has alpha=0.25, not 0.5"),
        ({"other": True}, "x would be both"),
        ({"last": "Sub"}, "Sub node 'last' follows Tanh node 'tanh', where the pattern has Mul"),
    ],
)
def test_the_report_and_the_routes_say_where_it_stopped(change, reason):
    [row] = ow.fuse(model(**change)).report
    assert not row.fused and re.search(reason, row.reason)
    assert any(re.search(reason, route.reason) for route in ow.Session(model(**change)).explain())


def test_a_match_and_a_stranger_are_no_near_misses():
    assert [row.fused for row in ow.fuse(model()).report] == [True]
    g = ow.GraphBuilder()
    x = g.input("x", "float32", [4])
    g.output(g.Mul(g.Neg(x), g.Exp(x)))
    assert not ow.fuse(g.model()).report
