"""What a model says of its shapes is a hint. Only its inputs and constants are facts."""

import numpy as np
import onnx
import pytest
from onnx import helper
from support.contracts import normal
from support.gradients import run_gradient
from support.models import kernels_run, parse, stock_session

import opwright as ow

FORMS = {
    "session": ow.Session,
    "optimize": lambda model: stock_session(ow.optimize(model), library=True),
    "fuse": lambda model: ow.Session(ow.fuse(model).model),
    "expand": lambda model: stock_session(ow.expand(model)),
}


def with_an_open_batch(model, batch="batch"):
    """As people do it: the shapes were inferred first, and only the inputs are edited."""
    model = onnx.shape_inference.infer_shapes(model)
    dim = model.graph.input[0].type.tensor_type.shape.dim[0]
    dim.Clear() if batch is None else setattr(dim, "dim_param", batch)
    return model


def declare(model, **shapes):
    model.graph.value_info.extend(helper.make_tensor_value_info(n, 1, s) for n, s in shapes.items())
    return model


def assert_as_unoptimised(session, model, feeds):
    expected = stock_session(model, optimise=False).run(None, feeds)
    for got, want in zip(session.run(None, feeds), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("batch", ["batch", None])
def test_a_gradient(batch):
    model = parse(
        "g (float[1, 4] x) => (float y) { p = Mul(x, w) y = ReduceMean<keepdims = 0>(p) }",
        w=np.ones(4, "float32"),
    )
    feeds = {"x": np.ones((3, 4), "float32")}
    [slopes] = run_gradient(with_an_open_batch(model, batch), feeds, np.float32(1), ["w"])
    np.testing.assert_allclose(slopes, [0.25] * 4)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", ["4", "m", "?"])
@pytest.mark.parametrize("product", ["MatMul(a, w)", "Concat<axis = 1>(a, a, a, a)"])
def test_a_shape_that_the_graph_reads(form, rows, product):
    a, w = normal("float32", (4, 8), (8, 32))
    model = parse(
        f"""g (float[{rows}, 8] a) => (float[] y) {{
            t = {product} r = Relu(t) s = Shape<end = 1>(t) c = Concat<axis = 0>(s, open)
            y = Reshape(r, c)
        }}""",
        w=w,
        open=np.array([-1]),
    )
    session = FORMS[form](declare(model, t=[1, 32]))
    assert session.run(None, {"a": a})[0].shape == (4, 32)
    assert_as_unoptimised(session, model, {"a": a})


@pytest.mark.parametrize("form", FORMS)
def test_a_pattern_that_a_stale_size_would_complete(form):
    q, x = normal("float32", (3, 1, 4), (3, 5, 4))
    model = parse(
        """g (float[1, 5, 4] x, float[3, 1, 4] q) => (float[] y) {
            r = Relu(x) d = Sub(q, r) y = ReduceL2<keepdims = 0>(d, last)
        }""",
        last=np.array([-1]),
    )
    model = with_an_open_batch(model)
    assert_as_unoptimised(FORMS[form](model), model, {"x": x, "q": q})


def test_reports_follow_the_inputs():
    model = parse("g (float[1, 4] x) => (float[1, 4] y) { r = Relu(x) y = Neg(r) }")
    model = with_an_open_batch(model)
    assert [row.dims for row in ow.shape_table(model)] == [("batch", 4)] * 3
    assert ow.peak_memory(model, {"batch": 10}).peak_bytes == 3 * 160


def behind_a_fed_shape(declared):
    """Nothing can be inferred of t, not even its rank."""
    model = parse(
        """g (float[n] x, int64[r] shape) => (float[] y, int64[] size) {
            t = Reshape(x, shape) s = Add(t, bias) y = Gelu(s) size = Shape(y)
        }""",
        bias=normal("float32", (4,))[0],
    )
    return declare(model, t=declared)


def test_a_hint_serves_where_nothing_can_be_inferred():
    model, feeds = behind_a_fed_shape([2, 4]), {"x": np.ones(8, "f"), "shape": np.array([2, 4])}
    session = ow.Session(model)
    with kernels_run() as calls:
        assert_as_unoptimised(session, model, feeds)
    assert sum(calls.values()) == 1
    assert [row.op_type for row in session.explain()] == ["Reshape", "BiasGelu", "Shape"]
    assert ow.shape_table(model).where(value="s")[0].dims == (2, 4)


@pytest.mark.parametrize("shape", [[3, 4], [2, 1], [4], [1, 2, 4]])
def test_a_hint_that_turns_out_wrong_costs_only_a_second_plan(shape):
    model = behind_a_fed_shape([2, 4])
    session, bare = ow.Session(model), behind_a_fed_shape(None)
    for fed in (shape, [2, 4]):
        assert_as_unoptimised(
            session, bare, {"x": np.ones(np.prod(fed), "f"), "shape": np.array(fed)}
        )
    with pytest.raises(ValueError, match="Reshape"):
        session.run(None, {"x": np.ones(5, "f"), "shape": np.array([2, 4])})


@pytest.mark.parametrize("form", ["session", "optimize", "fuse"])
def test_sizes_of_one_name_that_differ(form):
    """ONNX Runtime lets them, so they must not be folded into one."""
    model = parse(
        """g (float[n, 4] a, float[n, 4] b) => (float[] y, int64[] gap) {
            d = com.microsoft.CDist(a, b) rows = Shape<end = 1>(a) columns = Shape<end = 1>(b)
            turned = Concat<axis = 0>(columns, rows) y = Reshape(d, turned)
            difference = Sub(rows, columns) gap = Neg(difference)
        }"""
    )
    session = FORMS[form](model)
    for rows in (3, 2, 3):
        feeds = dict(zip("ab", normal("float32", (rows, 4), (3, 4)), strict=True))
        assert_as_unoptimised(session, model, feeds)


def test_what_a_loop_changes_is_not_taken_from_its_first_step():
    model = parse(
        """g (float[2] x, float[3] z, int64 n) => (int64[1] grown, int64[1] kept) {
            a, b = Loop(n, "", x, z) <body = body (int64 i, bool c, float[2] p, float[3] q)
                                              => (bool go, float[] longer, float[3] same) {
                go = Identity(c) longer = Concat<axis = 0>(p, p) same = Neg(q)
            }>
            s = Shape(a) t = Shape(b) grown = Neg(s) kept = Neg(t) w = MatMul(z, z)
        }"""
    )
    dims = {row.value: row.dims for row in ow.shape_table(model)}
    assert (dims["a"], dims["b"]) == ((None,), (3,))
    feeds = {"x": np.ones(2, "f"), "z": np.ones(3, "f"), "n": np.array(2)}
    assert [r.tolist() for r in ow.Session(model).run(None, feeds)] == [[-8], [-3]]


def test_an_input_that_is_an_output_too_keeps_its_own_declaration():
    model = parse(
        "g (float[n, 4] x) => (float[1, 4] x, int64[] y)"
        "{ s = Shape(x) y = Neg(s) p = MatMul(x, w) }",
        w=np.ones((4, 32), "f"),
    )
    for form in FORMS.values():
        assert form(model).run(["y"], {"x": np.ones((3, 4), "f")})[0].tolist() == [-3, -4]
