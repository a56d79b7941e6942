"""Supporting a type and accelerating it are different things."""

import dataclasses
import itertools

import numpy as np
import onnx
import pytest
from support.contracts import BEST, ISAS, assert_meets_contract, normal
from support.models import ONNX_TYPES, kernels_run, parse

import opwright as ow
from opwright import machine
from opwright.dtypes import SHORT_NAMES

needs_vectors = pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
OPERATORS = ["Gemm", "MatMul"]
NEWEST = onnx.defs.onnx_opset_version()


def product(op_type, dtype, opset=20, tail=""):
    """A model with constant weights, and its inputs in the operator's order."""
    a, b, c = normal(dtype, (5, 64), (64, 96), (96,))
    t = ONNX_TYPES[dtype]
    operands = {"a": a, "b": b, "c": c} if op_type == "Gemm" else {"a": a, "b": b}
    body = f"{'p' if tail else 'y'} = {op_type}({', '.join(operands)}) {tail}"
    constants = {name: value for name, value in operands.items() if name != "a"}
    model = parse(f"g ({t}[m, 64] a) => ({t}[m, 96] y) {{ {body} }}", opset, **constants)
    return model, list(operands.values())


def run_and_check(session, op_type, inputs):
    with kernels_run() as calls:
        [result] = session.run(None, {"a": inputs[0]})
    assert_meets_contract(op_type, result, *inputs)
    return calls


@pytest.fixture
def pretend(monkeypatch):
    def change(**fields):
        info = dataclasses.replace(ow.cpu_info(), **fields)
        monkeypatch.setattr(machine, "cpu_info", lambda: info)

    return change


@pytest.mark.parametrize(("isa", "disable"), list(itertools.product(ISAS, [(), ("simd",)])))
@pytest.mark.parametrize(
    ("op_type", "opset"), list(itertools.product(OPERATORS, [8, 10, 12, 13, NEWEST]))
)
def test_a_kernel_is_registered_exactly_where_it_is_accelerated(isa, disable, op_type, opset):
    rows = ow.kernels(isa, disable).where(domain="", op_type=op_type)
    present = {(row.dtype, row.backend) for row in rows if row.since <= opset <= row.until}
    expected = {("float32", "onnxruntime")}
    if isa != "scalar" and not disable:
        expected |= {(dtype, "simd") for dtype in ("float32", "float16", "bfloat16")}
    assert present == expected


@pytest.mark.parametrize(
    ("op_type", "dtype"), list(itertools.product(OPERATORS, ["float32", "float16", "bfloat16"]))
)
@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("tail", ["", "n = Neg(p) y = Neg(n)"], ids=["direct", "hosted"])
def test_dispatch_follows_registration(op_type, dtype, isa, tail):
    model, inputs = product(op_type, dtype, tail=tail)
    session = ow.Session(model, isa=isa)
    calls = run_and_check(session, op_type, inputs)
    row = session.explain()[0]
    listed = ow.kernels(isa).where(domain="", op_type=op_type, dtype=dtype, backend="simd")
    if listed:
        assert (row.route, calls) == ("native", {listed[0].name: 1})
        assert row.kernel == listed[0].name
    else:
        assert (row.route, calls) == ("onnxruntime" if dtype == "float32" else "promoted", {})
        assert "scalar" in row.reason or "CPU" in row.reason


@pytest.mark.parametrize(
    ("op_type", "opset"), list(itertools.product(OPERATORS, [7, 8, 10, 12, 13]))
)
@pytest.mark.parametrize("disable", [(), ("gemm.f16",)])
def test_float16_at_every_opset(op_type, opset, disable):
    model, inputs = product(op_type, "float16", opset)
    calls = run_and_check(ow.Session(model, disable=disable), op_type, inputs)
    assert bool(calls) == (BEST != "scalar" and not disable)


@needs_vectors
@pytest.mark.parametrize("name", ["simd", "gemm", "gemm.f16", f"gemm.f16.{BEST}"])
def test_disabling_reroutes_that_session_alone(name):
    model, inputs = product("Gemm", "float16")
    before, disabled, after = (
        ow.Session(model),
        ow.Session(model, disable=[name]),
        ow.Session(model),
    )
    assert not run_and_check(disabled, "Gemm", inputs)
    assert f"{name!r} is disabled" in disabled.explain()[0].reason
    for session in (before, after):
        assert run_and_check(session, "Gemm", inputs) == {f"gemm.f16.{BEST}": 1}


def test_a_cpu_with_the_feature_but_a_build_without_the_kernel_promotes(pretend):
    pretend(isas=("scalar",), built=("scalar",), supported=("scalar", "avx2"))
    model, inputs = product("Gemm", "float16")
    session = ow.Session(model)
    assert not run_and_check(session, "Gemm", inputs)
    assert session.explain()[0].route == "promoted"
    assert "this build has no kernels" in session.explain()[0].reason
    assert not ow.kernels().where(op_type="Gemm", dtype="float16")


@pytest.mark.parametrize("has_feature", [False, True])
def test_a_users_backend_is_used_whatever_the_cpu(pretend, has_feature):
    if not has_feature:
        pretend(isas=("scalar",), supported=("scalar",))
    model, inputs = product("Gemm", "float16", tail="n = Neg(p) y = Neg(n)")

    def in_numpy(a, b, c):
        return (a.astype("float32") @ b.astype("float32") + c).astype(a.dtype)

    with ow.register_backend("numpy", "Gemm", ["float16"], in_numpy):
        assert ow.kernels().where(op_type="Gemm", dtype="float16", backend="numpy")
        session, without = ow.Session(model), ow.Session(model, disable=["numpy", "simd"])
    assert run_and_check(session, "Gemm", inputs) == {"gemm.f16.numpy": 1}
    assert session.explain()[0].route == "native"
    assert without.explain()[0].route == "promoted"
    assert not ow.kernels().where(backend="numpy")


@pytest.mark.parametrize("tail", ["", "n = Neg(p) y = Neg(n)"], ids=["direct", "hosted"])
def test_the_portable_backend_runs_only_by_name_and_warns(tail):
    model, inputs = product("Gemm", "float16", tail=tail)
    assert not ow.kernels("scalar").where(backend="portable")
    session = ow.Session(model, backend="portable")
    assert run_and_check(session, "Gemm", inputs) == {"gemm.f16.scalar": 1}
    with pytest.warns(UserWarning, match="slower than promoting"):
        assert "slower than promoting" in session.explain()[0].reason


@needs_vectors
@pytest.mark.parametrize("isa", ISAS[1:])
def test_bf16_precision_is_used_only_where_it_is_faster(isa):
    model, (a, b) = product("MatMul", "float32")
    assert run_and_check(ow.Session(model, isa=isa), "MatMul", [a, b]).keys() == {
        f"gemm.f32.{isa.removesuffix('_bf16')}"
    }
    session = ow.Session(model, isa=isa, precision="bf16")
    if isa == "avx512_bf16":
        a, b = (x.astype("bfloat16").astype("float32") for x in (a, b))
    calls = run_and_check(session, "MatMul", [a, b])
    [row] = session.explain()
    assert calls == {row.kernel: 1}
    assert ("is not used" in row.reason) == (isa != "avx512_bf16") == ("f32" in row.kernel)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_weights_fed_at_run_time(dtype):
    t = ONNX_TYPES[dtype]
    for a_shape, b_shape, ours in [
        ((5, 64), (64, 48), dtype != "float32"),
        ((2, 5, 8), (2, 8, 4), False),
    ]:
        a, b, other = normal(dtype, a_shape, b_shape, b_shape)
        out = list(np.matmul(a.astype(float), b.astype(float)).shape)
        session = ow.Session(
            parse(
                f"g ({t}{list(a_shape)} a, {t}{list(b_shape)} b) => ({t}{out} y) "
                f"{{ y = MatMul(a, b) }}"
            )
        )
        with kernels_run() as calls:
            for weights in (b, other):
                assert_meets_contract(
                    "MatMul", session.run(None, {"a": a, "b": weights})[0], a, weights
                )
        assert any(f"gemm.{SHORT_NAMES[dtype]}" in name for name in calls) == (
            ours and BEST != "scalar"
        )


@needs_vectors
@pytest.mark.parametrize(
    ("dtype", "rows", "depth", "width", "route"),
    [
        ("float32", "m", 256, 10, "onnxruntime"),
        ("float32", "1000", 256, 10, "onnxruntime"),
        ("float32", "8", 256, 10, "native"),
        ("float32", "m", 256, 1, "native"),
        ("float32", "m", 256, 130, "native"),
        ("float16", "m", 8, 8, "promoted"),
        ("float16", "2", 8, 8, "native"),
        ("float16", "m", 256, 10, "native"),
        ("bfloat16", "m", 8, 8, "native"),
    ],
)
def test_narrow_weights_are_left_to_onnxruntime(dtype, rows, depth, width, route):
    t = ONNX_TYPES[dtype]
    graph = f"g ({t}[{rows}, {depth}] a) => ({t}[{rows}, {width}] y) {{ y = Gemm<transB=1>(a, b) }}"
    [row] = ow.Session(parse(graph, b=np.ones((width, depth), dtype))).explain()
    assert row.route == route
