import numpy as np
import onnx
import pytest
from support import exported
from support.contracts import BEST, ISAS, assert_meets_contract, normal
from support.models import ONNX_TYPES, kernels_run, parse, stock_session

import opwright as ow
from opwright import _core
from opwright.dtypes import epsilon

pytestmark = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def run(model, **feeds):
    return ow.Session(model).run(None, feeds)


def assert_rounded_once(result, exact, dtype):
    assert result.dtype == dtype
    np.testing.assert_allclose(result.astype(float), exact, rtol=0.51 * epsilon(dtype), atol=1e-6)


def test_a_region_has_casts_only_at_its_edges(dtype):
    t = ONNX_TYPES[dtype]
    model = parse(
        f"g ({t}[n] x) => ({t}[n] y) {{ a = Exp(x) b = Add(a, x) "
        f"r = Identity(b) c = Sub(r, a) y = Tanh(c) }}"
    )
    [x] = normal(dtype, (100,))
    assert [n.op_type for n in ow.optimize(model).graph.node].count("Cast") == 2
    assert {row.route for row in ow.Session(model).explain()} == {"promoted"}
    assert_rounded_once(run(model, x=x)[0], np.tanh(x.astype(float)), dtype)


@pytest.mark.parametrize("between", ["w = Identity(h)", "n = Neg(h) w = Neg(n)", "w = Abs(h)"])
@pytest.mark.parametrize("before", ["v = Identity(x)", "v = Abs(x)"])
def test_a_cast_that_the_model_wrote_keeps_its_rounding(dtype, between, before):
    to = getattr(onnx.TensorProto, dtype.upper())
    model = parse(
        f"g (float[n] x) => (float[n] y) {{ {before} h = Cast<to={to}>(v) {between} "
        f"f = Cast<to=1>(w) y = Sub(f, x) }}"
    )
    x = np.abs(normal("float32", (100,))[0])
    np.testing.assert_array_equal(run(model, x=x)[0], x.astype(dtype).astype("float32") - x)


def test_a_bare_round_trip_keeps_its_rounding(dtype):
    to = getattr(onnx.TensorProto, dtype.upper())
    model = parse(f"g (float[n] x) => (float[n] y) {{ h = Cast<to={to}>(x) y = Cast<to=1>(h) }}")
    [x] = normal("float32", (100,))
    np.testing.assert_array_equal(run(model, x=x)[0], x.astype(dtype).astype("float32"))


def test_tables_and_weights_stay_half(dtype):
    t = ONNX_TYPES[dtype]
    table, weights = normal(dtype, (1000, 64), (64, 48))
    model = parse(
        f"g (int64[n] i) => ({t}[n, 48] y) {{ e = Gather(table, i) r = Relu(e) y = MatMul(r, w) }}",
        table=table,
        w=weights,
    )
    saved = ow.optimize(model)
    readers = {name: node.op_type for node in saved.graph.node for name in node.input}
    assert (readers["table"], readers["w"]) == (
        "Gather",
        "Cast" if BEST == "scalar" else "PackedMatMul",
    )
    i = np.array([3, 999, 0])
    assert_meets_contract(
        "MatMul", run(model, i=i)[0], np.maximum(table[i], 0).astype(dtype), weights
    )


def test_half_values_cross_subgraphs_and_leave_by_every_exit(dtype):
    t = ONNX_TYPES[dtype]
    model = parse(
        f"""g (bool c, {t}[n] x) => ({t}[n] y, {t}[n] e, {t}[n] x, bool[n] sign, {t}[2] k) {{
            e = Exp(x)
            b = If(c) <then_branch = yes () => ({t}[n] r) {{ r = Mul(e, x) }},
                       else_branch = no () => ({t}[n] s) {{ s = Identity(e) }}>
            y = Neg(b)
            sign = Less(y, x)
        }}""",
        k=np.array([1, 2], dtype),
    )
    [x] = normal(dtype, (50,))
    wide = x.astype(float)
    for condition, exact in [(True, -np.exp(wide) * wide), (False, -np.exp(wide))]:
        y, e, same, sign, k = run(model, c=np.array(condition), x=x)
        assert_rounded_once(y, exact, dtype)
        assert_rounded_once(e, np.exp(wide), dtype)
        np.testing.assert_array_equal(sign, y < x)
        assert (same.dtype, same.tobytes(), k.dtype, k.tolist()) == (
            dtype,
            x.tobytes(),
            dtype,
            [1, 2],
        )


def test_constant_of_shape_and_where(dtype):
    t = ONNX_TYPES[dtype]
    model = parse(
        f"g ({t}[n] x) => ({t}[n] y) {{ s = Shape(x) k = ConstantOfShape(s) "
        f"low = Less(x, k) y = Where(low, k, x) }}"
    )
    value = onnx.numpy_helper.from_array(np.array([0.5], dtype))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("value", value))
    [x] = normal(dtype, (20,))
    assert_rounded_once(run(model, x=x)[0], np.maximum(x.astype(float), 0.5), dtype)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("disable", [(), ("gemm",), ("gemm", "bias_gelu")])
def test_exported_models_on_every_route(dtype, isa, disable):
    for name in (n for n in exported.NAMES if "gelu" in n and n.endswith(f"_{dtype}")):
        session = ow.Session(exported.path_of(name), isa=isa, disable=disable)
        with kernels_run() as calls:
            outputs = session.run(None, exported.feeds_of(name))
        exported.assert_stored_outputs(name, outputs)
        assert outputs[0].dtype == dtype
        assert set(calls) == {row.kernel for row in session.explain().where(route="native")}


def big(dtype):
    """A number whose square float16 overflows on, and whose successor bfloat16 cannot hold."""
    return np.array([[300 if dtype == "float16" else 255]], dtype)


@pytest.mark.parametrize("tail", ["y = MatMul(p, v)", "q = MatMul(p, v) y = Abs(q)"])
@pytest.mark.parametrize("isa", ISAS)
def test_a_chain_of_products_is_rounded_once_in_every_plan(dtype, tail, isa):
    t, x, v = ONNX_TYPES[dtype], big(dtype), np.array([[0.01]], dtype)
    model = parse(f"g ({t}[1, 1] x) => ({t}[1, 1] y) {{ p = MatMul(x, w) {tail} }}", w=x, v=v)
    session = ow.Session(model, isa=isa)
    assert session.plan == ("hosted" if "Abs" in tail or isa == "scalar" else "direct")
    exact = x.astype(float) ** 2 * v.astype(float)
    assert session.run(None, {"x": x})[0] == exact.astype(dtype)


def test_a_direct_plan_converts_every_element_of_a_long_odd_tensor(dtype):
    t = ONNX_TYPES[dtype]
    x, bias = normal(dtype, (8111, 37), (37,))
    model = parse(
        f"g ({t}[m, 37] x) => ({t}[m, 37] h, {t}[m, 37] y)"
        "{ h = com.microsoft.BiasGelu(x, b) y = com.microsoft.BiasGelu(h, b) }",
        b=bias,
    )
    session, wide = ow.Session(model), bias.astype("float32")
    inner = ow.bias_gelu(x.astype("float32"), wide)
    h, y = session.run(None, {"x": x})
    assert session.plan == "direct"
    assert h.tobytes() == inner.astype(dtype).tobytes()
    assert y.tobytes() == ow.bias_gelu(inner, wide).astype(dtype).tobytes()


def test_a_computed_b_is_not_rounded(dtype):
    t, x = ONNX_TYPES[dtype], big(dtype)
    model = parse(
        f"g ({t}[1, 1] x) => ({t}[1, 1] y) {{ b = Mul(x, x) y = MatMul(v, b) }}",
        v=np.array([[2.0**-8]], dtype),
    )
    assert run(model, x=x)[0] == (x.astype(float) ** 2 / 256).astype(dtype)


@pytest.mark.parametrize("form", [lambda m: m, ow.optimize, lambda m: ow.fuse(m).model])
def test_fused_distances_are_not_rounded_before_they_are_ranked(dtype, form):
    t = ONNX_TYPES[dtype]
    model = parse(
        f"""g ({t}[1, 2] x) => (int64[1] y) {{
            u = Unsqueeze(x, one) d = Sub(u, points) s = Mul(d, d)
            r = ReduceSum<keepdims = 0>(s, last) y = ArgMin<axis = 1, keepdims = 0>(r)
        }}""",
        one=np.array([1]),
        last=np.array([-1]),
        points=np.array([[0, 0], [100, 100] if dtype == "float16" else [0, 0.125]], dtype),
    )
    with kernels_run() as calls:
        assert run(form(model), x=np.array([[300, 300]], dtype))[0].tolist() == [1]
    assert list(calls) == [f"cdist.f32.{BEST}"]


@pytest.mark.parametrize("maker", ["FastGelu(x)", "Gelu(x)", "SkipLayerNormalization(x, x, b, b)"])
@pytest.mark.parametrize("reader", ["MatMul(h, w)", "Gemm(h, w)", "com.microsoft.BiasGelu(h, b)"])
def test_results_of_onnxruntimes_own_operators_need_no_declaration(dtype, maker, reader):
    x, w, b = normal(dtype, (1, 32), (32, 32), (32,))
    if "Skip" in maker and "Gemm" not in reader:
        x = x[None]

    def model(t, w, b):
        shape = ", ".join(map(str, x.shape))
        body = f"h = com.microsoft.{maker} y = {reader}"
        return parse(f"g ({t}[{shape}] x) => ({t}[] y) {{ {body} }}", w=w, b=b)

    wide = stock_session(model("float", w.astype("f"), b.astype("f")), optimise=False)
    [exact] = wide.run(None, {"x": x.astype("f")})
    [result] = run(model(ONNX_TYPES[dtype], w, b), x=x)
    assert result.dtype == dtype
    np.testing.assert_allclose(result.astype("f"), exact, rtol=0.51 * epsilon(dtype), atol=1e-5)


@pytest.mark.parametrize("opset", [15, 17, 21])
def test_a_spelled_out_layer_norm(dtype, opset):
    t, axes = ONNX_TYPES[dtype], ("<axes = [-1]>", "") if opset < 18 else ("", ", last")
    model = parse(
        f"""g ({t}[1, 2] x) => ({t}[1, 2] y) {{
            m = ReduceMean{axes[0]}(x{axes[1]}) d = Sub(x, m) p = Pow(d, two)
            v = ReduceMean{axes[0]}(p{axes[1]}) e = Add(v, eps) s = Sqrt(e) n = Div(d, s)
            w = Mul(n, scale) y = Add(w, bias)
        }}""",
        opset,
        two=np.array(2, dtype),
        eps=np.array(1e-5, dtype),
        scale=np.ones(2, dtype),
        bias=np.zeros(2, dtype),
        last=np.array([-1]),
    )
    for each in (model, ow.optimize(model)):
        assert run(each, x=np.array([[1, 3]], dtype))[0].tolist() == [[-1, 1]]
    stock_session(ow.optimize(model), library=True)


def test_a_root_that_scales_a_product_is_not_rounded(dtype):
    kind = ONNX_TYPES[dtype]
    x, w = normal(dtype, (8, 32), (32, 64))
    model = parse(
        f"g ({kind}[8, 32] x) => ({kind}[8, 64] y) "
        "{ root = Sqrt(n) scaled = Div(x, root) y = MatMul(scaled, w) }",
        n=np.array(32, dtype),
        w=w,
    )
    assert_rounded_once(run(model, x=x)[0], x.astype(float) @ w.astype(float) / 32**0.5, dtype)


@pytest.mark.parametrize("isa", ISAS)
def test_conversion_rounds_any_bits_as_numpy_does(dtype, isa):
    bits = np.random.default_rng(0).integers(0, 1 << 32, 100_003, dtype="uint32")
    bits[:4] = 0x7F800001, 0xFF800001, 0x7FFFFFFF, 1  # NaNs whose upper half is infinity, or full
    bits[32:36] = 0x7F800000, 0xFF800000, 0x7F7FFFFF, 0x7F7F8000  # what is or becomes infinite
    around_ties = np.resize(np.array([0x7FFF, 0x8000, 0x8001], "uint32"), 3000)
    bits[100:3100] = bits[100:3100] & 0xFFFF0000 | around_ties
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    result = _core.Node("Convert", {"to": to, "isa": isa}).run((bits.view("float32"),))
    with np.errstate(all="ignore"):
        expected = bits.view("float32").astype(dtype)
    np.testing.assert_array_equal(result.astype("float32"), expected.astype("float32"))
