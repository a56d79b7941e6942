import numpy as np
import onnx
import pytest
from support.models import stock_session

import opwright as ow


def test_builds_a_model_that_onnxruntime_loads():
    g = ow.GraphBuilder()
    a = g.input("a", np.float32, ["m", 2])
    distances = g.CDist(a, [[0, 0], [3, 4], [6, 8]], metric="euclidean")
    assert (distances.shape, distances.dtype.numpy()) == (["m", 3], np.float32)
    nearest, indices = g.TopK(distances, [2], largest=False)
    g.output(g.LeakyRelu(g.Sub(1, g.Pow(nearest, 2)), alpha=2), "y")
    g.output(indices, "indices")
    g.output(a, "copy")
    model = g.model()
    assert {o.domain: o.version for o in model.opset_import} == {"": 21, "com.microsoft": 1}
    onnx.checker.check_model(model, full_check=True)
    results = stock_session(model).run(["y", "indices", "copy"], {"a": np.zeros((1, 2), "float32")})
    np.testing.assert_array_equal(results, [[[1, -48]], [[0, 1]], [[0, 0]]])


@pytest.mark.parametrize(
    ("add", "error", "message"),
    [
        (lambda g, x: g.CDist(x), ValueError, "CDist node.*input B is missing"),
        (lambda g, x: g.Relu(x, 1), ValueError, "2 inputs, but takes 1"),
        (lambda g, x: g.Relu(x, outputs=2), ValueError, "2 outputs"),
        (lambda g, x: g.CDist(x, np.ones((2, 8))), TypeError, "B is float64 but A is float32"),
        (lambda g, x: g.Not(x), TypeError, "float32, but must be bool"),
        (lambda g, x: g.CDist(x, [1.0]), ValueError, "rank 2"),
        (lambda g, x: g.CDist(x, [[1.0]], name="d"), ValueError, "'d'.*8 and 1"),
        (lambda g, x: g.MatMul(x, [[1.0]]), ValueError, r"MatMul.*\[m, 8\], \[1, 1\]"),
        (lambda g, x: g.Gemm(x, [[1.0]]), ValueError, "Gemm"),
        (lambda g, x: g.CDist(x, x, metric="l2"), ValueError, "unknown metric 'l2'.*euclidean"),
        (lambda g, x: g.CDist(x, x, metrik="l2"), ValueError, "unknown attribute 'metrik'"),
        (lambda g, x: g.Softmax(x, axis=0.5), TypeError, "'axis' must be of type int"),
        (lambda g, x: g.Concat(x, x), ValueError, "'axis' is required"),
        (lambda g, x: g.Concat(x, np.ones((1, 8)), axis=0), (TypeError, ValueError), "Concat"),
        (lambda g, x: g.Reshape(x, [2.5]), TypeError, "does not fit in int64"),
        (lambda g, x: g.Cdist(x, x), ValueError, "did you mean 'CDist'"),
        (lambda g, x: g.Swish(x), ValueError, "from opset 24"),
        (lambda g, x: g.Relu("x"), TypeError, "not its name"),
        (lambda g, x: ow.GraphBuilder().Relu(x), ValueError, "not a value of this builder"),
        (lambda g, x: g.input("x", "float32", []), ValueError, "taken"),
        (lambda g, x: g.input("z", "float32", [-1]), ValueError, "symbol or None"),
        (lambda g, x: g.model(), ValueError, "no outputs"),
        (lambda g, x: ow.GraphBuilder(opset=99), ValueError, "loads opsets 7 to"),
    ],
)
def test_a_refusal_leaves_the_graph_as_it_was(add, error, message):
    g, clean = ow.GraphBuilder(), ow.GraphBuilder()
    x, clean_x = (builder.input("x", "float32", ["m", 8]) for builder in (g, clean))
    with pytest.raises(error, match=message):
        add(g, x)
    g.output(g.Add(x, 1))
    clean.output(clean.Add(clean_x, 1))
    assert g.model() == clean.model()


def test_constants_are_copies():
    g, weights = ow.GraphBuilder(), np.ones(2, ">f4")
    g.output(g.Neg(g.constant(weights, name="w")))
    weights[:] = 5
    np.testing.assert_array_equal(ow.Session(g.model()).run(None, {}), [[-1, -1]])


def test_displays_shapes_and_constraints_as_text():
    g = ow.GraphBuilder()
    g.CDist(g.input("<b>a", "float32", ["m", "<i>"]), g.input("b", "float32", ["k", 8]))
    assert "[m, k]" in repr(g) and "<i> == 8" in repr(g)
    assert "&lt;b&gt;a" in g._repr_html_() and "<i>" not in g._repr_html_()
