import numpy as np
import pytest
from support.contracts import normal
from support.models import kernels_run, parse, stock_session

import opwright as ow

MODEL = """g (bool c, float[2, 3] x) => (float[2, 3] y, float[2, 3] s, float[2, 2] d) {
    k = Constant<value = float[3] {1, 2, 3}>()
    a = Add(x, w)
    s = Sin(a)
    t = Sin(k)
    d = com.microsoft.CDist(s, a)
    b = If(c) <then_branch = yes () => (float[2, 3] r) { m = Mul(s, w) r = Sin(m) },
               else_branch = no () => (float[2, 3] q) { q = Add(a, k) }>
    u = Sin(b)
    y = Add(u, t)
}"""


@pytest.mark.parametrize("condition", [True, False])
def test_the_graph_is_cut_around_python_nodes(condition):
    x, w = normal("float32", (2, 3), (3,))
    model, feeds = parse(MODEL, w=w), {"c": np.array(condition), "x": x}
    with ow.register_backend("numpy", "Sin", "float32", np.sin):
        session = ow.Session(model)
    with kernels_run() as calls:
        results = session.run(None, feeds)
    assert (session.plan, calls["sin.f32.numpy"]) == ("staged", 3)
    assert any("inside a subgraph" in row.reason for row in session.explain())
    for ours, theirs in zip(results, stock_session(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    np.testing.assert_array_equal(session.run(["s"], feeds)[0], results[1])


def run_sin(function):
    with ow.register_backend("mine", "Sin", "float32", function):
        session = ow.Session(parse("g (float[3] x) => (float[3] y) { y = Sin(x) }"))
    x = np.ones(3, "float32")
    return x, session.run(None, {"x": x})[0]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x.astype("float64"), TypeError, "'mine' returned float64"),
        (lambda x: x[:2], ValueError, r"returned shape \[2\]"),
        (lambda x: (x, x), ValueError, "returned 2 arrays"),
        (lambda x: np.sin(x, out=x), ValueError, "read-only"),
    ],
)
def test_a_faulty_backend_is_named(function, error, message):
    with pytest.raises(error, match=message):
        run_sin(function)


def test_a_result_never_aliases_the_feed():
    assert not np.shares_memory(*run_sin(lambda x: x))


def test_bad_registrations():
    with pytest.raises(ValueError, match="no operator 'Sine'"):
        ow.register_backend("mine", "Sine", "float32", np.sin)
    with pytest.raises(ValueError, match="other than"):
        ow.register_backend("simd", "Sin", "float32", np.sin)
