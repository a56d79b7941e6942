import numpy as np
import onnx
import pytest
from support.contracts import normal
from support.exported import feeds_of, path_of
from support.gradients import assert_matches_differences, run_gradient
from support.models import parse, stock_session

import opwright as ow

SQUARE = "g (double[n] x) => (double[n] y) { y = Mul(x, x) }"
X = np.array([1.0, -2.0, 3.0])


def names(infos):
    return [info.name for info in infos]


def test_interface_and_untouched_argument():
    model = parse("g (double[n] x) => (double[n] y) { p = Mul(x, w) y = Add(p, x) }", w=X)
    before = model.SerializeToString()
    backward = ow.gradient(model, wrt=["w", "x", "p"], of="y", keep_outputs=True)
    assert model.SerializeToString() == before
    assert names(backward.graph.input) == ["x", "grad_y"]
    assert names(backward.graph.output) == ["grad_w", "grad_x", "grad_p", "y"]
    forward = [node.op_type for node in backward.graph.node if not node.name.startswith("grad/")]
    assert forward == ["Mul", "Add"]
    onnx.checker.check_model(backward, full_check=True)
    results = ow.Session(backward).run(None, {"x": 2 * X, "grad_y": np.full(3, 10.0)})
    np.testing.assert_array_equal(results, [20 * X, 10 * (X + 1), [10] * 3, 2 * X * (X + 1)])


def test_what_the_output_does_not_depend_on_gets_zeros():
    model = parse(
        """g (double[n] x, float16[a, b] unused, double[n] sign) => (double[n] y) {
            wave = Sin(sign)
            positive = Greater(wave, sign)
            mask = Cast<to = 11>(positive)
            y = Mul(x, mask)
        }"""
    )
    feeds = {"x": X, "unused": np.ones((2, 5), "float16"), "sign": X}
    dx, unused, sign = run_gradient(model, feeds, np.ones(3))
    np.testing.assert_array_equal(dx, [0, 1, 0])
    np.testing.assert_array_equal(unused, np.zeros((2, 5), "float16"), strict=True)
    np.testing.assert_array_equal(sign, np.zeros(3), strict=True)


def test_gradients_that_are_one_value_get_their_own_outputs():
    model = parse("g (double[3] a, double[3] b) => (double[3] y) { s = Add(a, b) y = Neg(s) }")
    np.testing.assert_array_equal(run_gradient(model, {"a": X, "b": X}, X), [-X, -X])


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1), (3, 3), (1, 0)])
def test_symbols_that_may_broadcast(sizes):
    model = parse("g (double[m, 2] a, double[n, 2] b) => (double[?, 2] y) { y = Mul(a, b) }")
    a, b = normal("float64", (sizes[0], 2), (sizes[1], 2))
    assert_matches_differences(model, {"a": a, "b": b})


def test_weights_of_a_product_whose_input_has_no_known_rank():
    model = parse("g (double[] x, double[4, 2] w) => (double[] y) { y = MatMul(x, w) }")
    for shape in ((4,), (2, 3, 4)):
        x, w = normal("float64", shape, (4, 2))
        assert_matches_differences(model, {"x": x, "w": w})


def test_casts_return_a_gradient_to_its_own_type():
    model = parse("g (float[3] x) => (double[3] y) { wide = Cast<to = 11>(x) y = Mul(wide, wide) }")
    [dx] = run_gradient(model, {"x": X.astype("float32")}, np.ones(3))
    np.testing.assert_array_equal(dx, 2 * X.astype("float32"), strict=True)


def test_inner_names_give_way():
    model = parse(
        "g (double[n] x) => (double[n] y) { grad_y = Mul(x, grad_x) y = Mul(grad_y, x) }", grad_x=X
    )
    np.testing.assert_array_equal(run_gradient(model, {"x": X}, np.ones(3)), [2 * X * X])


def test_second_derivatives():
    first = ow.gradient(parse("g (double[n] x) => (double[n] y) { y = Gelu(x) }"), "x")
    assert_matches_differences(first, {"x": X, "grad_y": X / 2})


def test_a_model_of_custom_nodes_alone():
    model = parse(
        "g (double[1, 1] a) => (double[1, 1] y) { y = com.microsoft.CDist(a, b) }", b=X[:, None]
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    del model.opset_import[0]
    assert run_gradient(model, {"a": np.zeros((1, 1))}, np.ones((1, 3))) == [[[-4]]]


@pytest.mark.parametrize(
    ("model", "arguments", "error", "message"),
    [
        (parse(SQUARE), {"wrt": ["z"]}, ValueError, "'z'.*no such value"),
        (parse(SQUARE), {"wrt": []}, ValueError, "empty"),
        (parse(SQUARE), {"wrt": ["x", "x"]}, ValueError, "'x' is named twice"),
        (parse(SQUARE), {"wrt": [0]}, TypeError, "names of values"),
        (
            parse(
                "g (float[2, 2, 2] x, float[2, 2] w) => (float[] y) { y = Gemm(x, w) }", opset=29
            ),
            {},
            ValueError,
            "Gemm.*rank 2",
        ),
        (parse(SQUARE.replace("double", "int64")), {}, TypeError, "int64"),
        (parse(SQUARE.replace("x) =>", "x, float grad_y) =>")), {}, ValueError, "'grad_y'; rename"),
        (parse(SQUARE.replace("y)", "y, double[n] x)")), {}, ValueError, "choose one with of="),
        (parse(SQUARE.replace("Mul(x, x)", "Sin(x)")), {}, ValueError, "Sin has no gradient rule"),
        (
            parse(
                """g (float[3] x, bool c) => (float[3] y) { y = If(c) <
                    then_branch = t () => (float[3] a) { a = Neg(x) },
                    else_branch = e () => (float[3] b) { b = Exp(x) }> }"""
            ),
            {},
            ValueError,
            "If has no gradient rule",
        ),
    ],
)
def test_errors(model, arguments, error, message):
    with pytest.raises(error, match=message):
        ow.gradient(model, **{"wrt": ["x"], **arguments})


@pytest.mark.parametrize(
    "name",
    [
        "torch_linear_gelu_3d_dynshape_dynamo_op17_float32",
        "torch_linear_gelu_2d_legacy_op17_float32",
        "torch_dist_norm_dynamo_op20_float32",
        "torch_dist_pow_sum_legacy_op17_float32",
    ],
)
def test_fusing_an_exported_model_keeps_its_gradient(name):
    feeds, fused = feeds_of(name), ow.fuse(path_of(name)).model
    assert any(node.domain == "com.microsoft" for node in fused.graph.node)
    [upstream] = normal("float32", ow.Session(fused).run(None, feeds)[0].shape)
    plain = ow.gradient(path_of(name), list(feeds))
    expected = stock_session(plain).run(None, {**feeds, plain.graph.input[-1].name: upstream})
    for got, want in zip(run_gradient(fused, feeds, upstream), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


def test_training_a_prototype_classifier():
    x, w, prototypes = normal("float32", (64, 2), (2, 16), (2, 16))
    labels = np.eye(2, dtype="float32")[(x[:, 0] * x[:, 1] > 0).astype(int)]
    weights = {"w": w, "bias": np.zeros(16, "float32"), "prototypes": prototypes}
    g = ow.GraphBuilder()
    w, bias, prototypes = (g.input(name, "float32", a.shape) for name, a in weights.items())
    distances = g.CDist(g.BiasGelu(g.MatMul(x, w), bias), prototypes, metric="euclidean")
    g.output(g.Neg(g.ReduceMean(g.Mul(g.LogSoftmax(g.Neg(distances)), labels), keepdims=0)), "loss")
    step = ow.Session(ow.gradient(g.model(), weights, keep_outputs=True), threads=1)
    losses = []
    for _ in range(400):
        *gradients, loss = step.run(None, {**weights, "grad_loss": np.array(1, "float32")})
        weights = {n: a - d for (n, a), d in zip(weights.items(), gradients, strict=True)}
        losses.append(loss)
    assert losses[-1] < losses[0] / 3
