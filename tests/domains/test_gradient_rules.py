"""Every gradient rule, against central differences in float64."""

import numpy as np
import onnx
import pytest
from support.gradients import assert_matches_differences, run_gradient
from support.models import stock_session

import opwright as ow
from opwright.registry import store

M = (3, 4)
UNARY = "Abs Erf Exp Identity LogSoftmax Neg Reciprocal Relu Sigmoid Softmax Tanh"
BROADCASTS = [(M, M), ((2, 1, 4), (3, 1)), ((), M), ((1,), ()), ((0, 4), (4,))]
PRODUCTS = [
    (M, (4, 2)),
    ((2, 3, 4), (4, 2)),
    ((4,), (4, 2)),
    ((0, 4), (4, 2)),
]
RANKED_PRODUCTS = [((4,), (4,)), ((2, *M), (4,)), ((4,), (2, 4, 3)), ((2, 1, *M), (3, 4, 2))]
REDUCTIONS = "ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"


def case(op_type, *shapes, build=None, label="", positive=False, ranked=False, **attributes):
    def plain(g, *inputs):
        return getattr(g, op_type)(*inputs, **attributes)

    name = f"{op_type}{list(shapes)}{attributes or ''}{label}".replace(" ", "")
    return pytest.param(op_type, shapes, build or plain, positive, ranked, id=name)


def reduction(op_type, axes, keepdims):
    def build(g, x):
        return g.with_axes(op_type, x, axes, keepdims=keepdims)

    return case(op_type, (2, 3, 4), build=build, label=f"{axes}{keepdims}")


CASES = [
    *(case(name, M) for name in UNARY.split()),
    *(case(name, M, positive=True) for name in ("Log", "Sqrt")),
    *(case(name, *s) for name in ("Add", "Sub", "Mul", "Div") for s in BROADCASTS),
    *(case(name, M, (4,), (3, 1)) for name in ("Max", "Min", "Sum")),
    *(case(name, (2, 3, 4), axis=1) for name in ("Softmax", "LogSoftmax")),
    *(case("Gelu", M, approximate=form) for form in ("none", "tanh")),
    case("Pow", M, (4,), positive=True),
    *(case("Pow", M, build=lambda g, x, p=p: g.Pow(x, p), label=p) for p in (0, 2, 3)),
    case("Pow", M, build=lambda g, x: g.Pow(x, np.array(3)), label="int64"),
    case("Clip", M, (), (), build=lambda g, x, a, b: g.Clip(x, g.Neg(g.Abs(a)), g.Abs(b))),
    case("Where", M, (4,), build=lambda g, a, b: g.Where(g.Greater(a, 0), a, b)),
    case("Cast", M, build=lambda g, x: g.Cast(x, to=getattr(onnx.TensorProto, g.element))),
    case("CastLike", M, M),
    *(case("MatMul", *shapes) for shapes in PRODUCTS),
    *(case("MatMul", *shapes, ranked=True) for shapes in RANKED_PRODUCTS),
    case("Gemm", M, (4, 2)),
    case("Gemm", (4, 3), (4, 2), (2,), transA=1, alpha=0.3),
    case("Gemm", M, (2, 4), (3, 1), transB=1, beta=-0.7),
    case("Gemm", (4, 3), (2, 4), (), transA=1, transB=1),
    *(case(name, M, keepdims=0) for name in REDUCTIONS.split()),
    *(reduction(n, *how) for n in REDUCTIONS.split() for how in (([-1, 0], 0), ([1], 1))),
    case("ReduceSum", M, noop_with_empty_axes=1),
    case("Reshape", M, build=lambda g, x: g.Reshape(x, [2, -1, 2])),
    case("Flatten", (2, 3, 4), axis=2),
    case("Transpose", (2, 3, 4)),
    case("Transpose", (2, 3, 4), perm=[1, 2, 0]),
    case("Squeeze", (3, 1, 4)),
    case("Squeeze", (1, 3, 1), build=lambda g, x: g.Squeeze(x, [-1])),
    case("Unsqueeze", M, build=lambda g, x: g.Unsqueeze(x, [-1, 1])),
    case("Expand", (3, 1), build=lambda g, x: g.Expand(x, [2, 1, 4])),
    case("Slice", M, build=lambda g, x: g.Slice(x, [-1, 1], [-9, 3], [1, 0], [-2, 1])),
    case("Split", M, build=lambda g, x: g.Split(x, [1, 2, 1], axis=-1, outputs=3)[1]),
    case("Gather", M, build=lambda g, x: g.Gather(x, np.array([[3, -1], [0, 3]]), axis=1)),
    case(
        "GatherElements", M, build=lambda g, x: g.GatherElements(x, np.array([[2, 0, -1, 1]] * 2))
    ),
    case("GatherND", M, build=lambda g, x: g.GatherND(x, np.array([[2, 0], [-1, 0], [1, 3]]))),
    case("Concat", M, (3, 1), (3, 2), axis=-1),
    *(case("BiasGelu", shape, (4,)) for shape in ((4,), M, (2, 1, *M), (0, 4))),
    *(case("CDist", M, (2, 4), metric=m) for m in ("sqeuclidean", "euclidean", "cosine")),
    case("CDist", M, (2, 4), metric="minkowski", p=2),
    case("CDist", (0, 4), (2, 4), metric="euclidean"),
    case("CDist", M, (0, 4), metric="euclidean"),
]
every_case = pytest.mark.parametrize(("op_type", "shapes", "build", "positive", "ranked"), CASES)


def arrays(shapes, positive, dtype):
    rng = np.random.default_rng(0)
    signs = [1] if positive else [-1, 1]
    made = (rng.uniform(0.3, 2, shape) * rng.choice(signs, shape) for shape in shapes)
    return {f"x{i}": np.asarray(array).astype(dtype) for i, array in enumerate(made)}


def model_of(build, feeds, opset, declare=lambda shape: shape):
    g = ow.GraphBuilder(opset)
    inputs = [g.input(name, x.dtype, declare(x.shape)) for name, x in feeds.items()]
    g.element = inputs[0].dtype.name
    g.output(build(g, *inputs), "y")
    return g.model()


def oldest_opset(op_type):
    return {"Gelu": 20, "CastLike": 15}.get(op_type, 13)


def test_every_rule_has_a_case():
    with_rule = {operator.op_type for operator in store.all_operators() if operator.gradient}
    assert with_rule == {param.values[0] for param in CASES}


@every_case
def test_float64_matches_central_differences(op_type, shapes, build, positive, ranked):
    feeds = arrays(shapes, positive, "float64")
    assert_matches_differences(model_of(build, feeds, 21), feeds)
    unsized = model_of(build, feeds, oldest_opset(op_type), lambda shape: [None] * len(shape))
    assert_matches_differences(unsized, feeds)
    if not ranked and op_type != "MatMul":
        assert_matches_differences(
            model_of(build, feeds, 18 + 2 * (op_type == "Gelu"), lambda shape: None), feeds
        )


@every_case
def test_narrower_types_follow_float64(op_type, shapes, build, positive, ranked):
    for dtype, tolerance in (("float32", 1e-5), ("float16", 4e-3), ("bfloat16", 3e-2)):
        if op_type == "CDist" and dtype != "float32":
            continue  # its schema has no half precision
        feeds = arrays(shapes, positive, dtype)
        wide = {name: array.astype("float64") for name, array in feeds.items()}
        exact_model = model_of(build, wide, 21)
        shape = ow.Session(exact_model, threads=1).run(None, wide)[0].shape
        [upstream] = arrays([shape], False, dtype).values()
        expected = run_gradient(exact_model, wide, upstream.astype("float64"))

        model = model_of(build, feeds, oldest_opset(op_type) if dtype == "float32" else 22)
        standard = ow.expand(ow.gradient(model, list(feeds)))
        onnx.checker.check_model(standard, full_check=True)
        runs = [run_gradient(model, feeds, upstream)]
        if dtype == "float32":
            runs.append(stock_session(standard).run(None, {**feeds, "grad_y": upstream}))
        for results in runs:
            for got, want in zip(results, expected, strict=True):
                assert (got.dtype.name, got.shape) == (dtype, want.shape)
                allowed = tolerance * np.abs(want).max(initial=1)
                np.testing.assert_allclose(got.astype("float64"), want, rtol=0, atol=allowed)


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda g, x: g.ReduceMin(x), [2, 1, 5, 1], [0, 0.5, 0, 0.5]),
        (lambda g, x: g.Max(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (lambda g, x: g.Relu(x), [-1, 0, 1], [0, 0, 1]),
        (lambda g, x: g.ReduceL2(x), [0, 0], [0, 0]),
        (lambda g, x: g.Pow(x, 0), [0, -2], [0, 0]),
        (lambda g, x: g.Pow(x, 2), [0, -2], [0, -4]),
        (lambda g, x: g.Pow(g.constant(0.0), x), [1, 2], [0, 0]),
        (lambda g, x: g.Gelu(x), [-np.inf, 0, np.inf, np.nan], [0, 0.5, 1, np.nan]),
    ],
)
def test_ties_kinks_and_limits(build, x, expected):
    feeds = {"x": np.array(x, "float64")}
    model = model_of(lambda g, x: g.ReduceSum(build(g, x), keepdims=0), feeds, 21)
    np.testing.assert_allclose(run_gradient(model, feeds, np.array(1.0))[0], expected, atol=1e-300)


@pytest.mark.parametrize("op_type", REDUCTIONS.split())
@pytest.mark.parametrize("keepdims", [0, 1])
def test_axes_that_are_fed(op_type, keepdims):
    feeds = {**arrays([(2, 3, 4)], False, "float64"), "axes": np.array([-1, 0])}
    model = model_of(lambda g, x, axes: getattr(g, op_type)(x, axes, keepdims=keepdims), feeds, 21)
    assert_matches_differences(model, feeds)


def test_a_half_precision_mean_counts_beyond_its_range():
    feeds = {"x": np.ones(2**17, "float16")}
    model = model_of(lambda g, x: g.ReduceMean(x, keepdims=0), feeds, 21)
    [dx] = run_gradient(model, feeds, np.array(1024, "float16"))
    assert (dx == 2.0**-7).all()
