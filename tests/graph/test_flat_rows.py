"""Dense layers as TensorFlow and JAX write them, in models that have attention."""

import numpy as np
import pytest
from support.fusion import Snippet, assert_close, ints, random
from support.lowering import checked_session, families, needs_vectors, runs_on
from support.snippets import also_returning

import opwright as ow

pytestmark = needs_vectors
DENSE = Snippet(
    """s = Shape<end = 2>(x) back = Concat<axis = 0>(s, width) f = Reshape(x, rows)
    p = MatMul(f, w) r = Reshape(p, back) a = Add(r, bias) t = Add(a, x) y = Softmax(t)""",
    {"x": random(2, 5, 32) / 9},
    {"w": random(32, 32) / 9, "bias": random(32), "rows": ints(-1, 32), "width": ints(32)},
    declared={"x": "b, n, 32"},
)
GEMM = DENSE.but(("MatMul(f, w)", "Gemm<transB = 1>(f, w, bias)"), ("Add(r, bias)", "Identity(r)"))
QUANTISED = DENSE.but(
    (
        "p = MatMul(f, w)",
        "c, step, z = DynamicQuantizeLinear(f) i = MatMulInteger(c, codes, z) "
        "both = Mul(step, unit) e = Cast<to = 1>(i) p = Mul(e, both)",
    ),
    constants={"codes": (random(32, 32) * 4).astype("int8"), "unit": np.float32(0.02)[...]},
)
FUSED = {
    "MatMul": DENSE,
    "Gemm": GEMM,
    "bias on the rows": DENSE.but(
        ("r = Reshape(p, back) a = Add(r, bias)", "r = Add(p, bias) a = Reshape(r, back)")
    ),
    "quantised": QUANTISED,
    "unnamed sizes": DENSE.but(declared={"x": "?, ?, 32"}),
    "fixed sizes": GEMM.but(declared={}),
    "one sequence": DENSE.but(feeds={"x": random(1, 5, 32) / 9}, declared={"x": "1, n, 32"}),
    "a batch of one matrix": DENSE.but(
        ("p = MatMul(f, w) r = Reshape(p, back)", "r = MatMul(x, w)"),
        ("f = Reshape(x, rows)", ""),
        ("s = Shape<end = 2>(x) back = Concat<axis = 0>(s, width)", ""),
        constants={"w": random(1, 32, 32) / 9},
    ),
}


@pytest.mark.parametrize("name", FUSED)
def test_the_product_takes_its_bias_and_residual(name):
    assert runs_on(FUSED[name]) == {"gemm": 1, "Softmax": 1}


@pytest.mark.parametrize(
    "snippet",
    [
        also_returning(DENSE, "p"),
        also_returning(
            DENSE.but(("y = ", "z = ReduceSum(p, first) y = "), constants={"first": ints(0)}), "z"
        ),
        also_returning(
            DENSE.but(("y = ", "z = Reshape(p, copy) y = "), constants={"copy": ints(0, 4, 8)}), "z"
        ),
        GEMM.but(("transB = 1", "alpha = 0.5")),
        GEMM.but(("transB = 1", "beta = 2.0")),
        GEMM.but(feeds={"bias": random(10, 32)}, constants={"bias": random(10, 32)}, declared={}),
    ],
    ids=["an output", "summed", "a copied size", "alpha", "beta", "a bias for each row"],
)
def test_rows_that_are_needed_flat_stay_so(snippet):
    assert runs_on(snippet)["Reshape"] >= 2


@pytest.mark.parametrize("shape", [(0, 5, 32), (1, 1, 32)])
def test_the_least_sizes(shape):
    result = ow.Session(GEMM.model()).run(None, {"x": np.ones(shape, "float32")})
    w, bias = (GEMM.constants[name].astype("float64") for name in ("w", "bias"))
    powers = np.exp(np.ones(shape) @ w.T + bias + 1)
    assert_close(result, [(powers / powers.sum(-1, keepdims=True)).astype("float32")])


def test_a_gemm_keeps_its_name_and_can_be_kept_exact():
    model = GEMM.model()
    next(node for node in model.graph.node if node.op_type == "Gemm").name = "dense"
    for kept, kernel in (([], "gemm.i8"), (["dense"], "gemm.f32")):
        [row] = ow.Session(model, precision="int8", keep_exact=kept).explain().where(node="dense")
        assert row.kernel.startswith(kernel) and "Gemm" in row.reason


def test_a_gemm_that_onnxruntime_runs_is_left_as_it_is():
    assert families(ow.Session(GEMM.model(), disable=["gemm"]))["Gemm"] == 1


@pytest.mark.parametrize(("shape", "left"), [((4, 8), 0), ((4, 1), 1), ((5, 4, 8), 1)])
def test_a_bias_for_each_head_goes_back_to_the_product(shape, left):
    snippet = DENSE.but(
        ("t = Add(a, x) y = Softmax(t)", "y = Softmax(a)"),
        constants={"width": ints(4, 8), "bias": random(*shape)},
    )
    assert families(checked_session(snippet))["Add"] == left
