"""The products with an epilogue: their types, decomposition and gradient."""

import numpy as np
import pytest
from support.models import parse, stock_session

import opwright as ow

RNG = np.random.default_rng(0)
FEEDS = {
    name: RNG.standard_normal(shape).astype("float32")
    for name, shape in {"a": (3, 4), "b": (4, 5), "c": (5,), "r": (3, 5)}.items()
}


def product(op_type, activation, a="float", b="float"):
    return parse(
        f"g ({a}[3, 4] a, {b}[4, 5] b, {a}[5] c, {a}[3, 5] r) => ({a}[3, 5] y) "
        f'{{ y = ai.opwright.{op_type} <activation = "{activation}"> (a, b, c, r) }}'
    )


@pytest.mark.parametrize("op_type", ["Gemm", "MatMul"])
def test_the_kernel_decomposition_and_gradient_follow_the_epilogue(op_type):
    model = product(op_type, "relu")
    a, b, c, r = (array.astype("float64") for array in FEEDS.values())
    for session in (ow.Session(model), stock_session(ow.expand(model))):
        [y] = session.run(None, FEEDS)
        np.testing.assert_allclose(y, np.maximum(a @ b + c, 0) + r, atol=1e-5)

    dy = RNG.standard_normal((3, 5)).astype("float32")
    got = ow.Session(ow.gradient(model, list(FEEDS))).run(None, {**FEEDS, "grad_y": dy})
    dz = dy * (a @ b + c > 0).astype("float64")
    for gradient, truth in zip(got, (dz @ b.T, a.T @ dz, dz.sum(0), dy), strict=True):
        np.testing.assert_allclose(gradient, truth, atol=1e-5)


@pytest.mark.parametrize(("a", "b"), [("float16", "float"), ("float16", "bfloat16")])
def test_types_that_no_kernel_takes_together_are_refused_at_load(a, b):
    with pytest.raises((TypeError, ValueError), match=r"do not go together.*\(float32, float16"):
        ow.Session(product("MatMul", "", a, b))


def test_any_cpu_feature_can_be_switched_off():
    features = ["avx512_bf16", "avx512_vnni", "avx_vnni", "neon_dot", "amx", "spare_adders"]
    assert set(ow.cpu_info().features) <= set(features)
    session = ow.Session(product("Gemm", "gelu"), precision="bf16", disable=features)
    [exact] = ow.Session(product("Gemm", "gelu")).run(None, FEEDS)
    np.testing.assert_array_equal(session.run(None, FEEDS)[0], exact)
    assert not any("avx512_bf16" in row.name for row in ow.kernels(disable=features))
