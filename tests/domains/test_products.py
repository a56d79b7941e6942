import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.contracts import ISAS, assert_meets_contract, normal

import opwright as ow
from opwright.domains.standard.gemm.arrays import DTYPES

every_kernel = pytest.mark.parametrize(("isa", "dtype"), list(itertools.product(ISAS, DTYPES)))


@every_kernel
@pytest.mark.parametrize(("trans_a", "trans_b"), list(itertools.product([0, 1], repeat=2)))
def test_gemm_around_tile_sizes(isa, dtype, trans_a, trans_b):
    shapes = [(m, 19, 33) for m in range(18)] + [(7, k, 17) for k in (0, 1, 2, 255, 257, 1031)]
    shapes += [(m, 33, n) for m in (1, 29) for n in (0, 1, 7, 8, 15, 16, 31, 32, 65)] + [
        (131, 70, 290)
    ]
    for m, k, n in shapes:
        a, b, c = normal(dtype, (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n), (n,))
        result = ow.gemm(a, b, c, 0.5, -2.0, trans_a, trans_b, isa=isa)
        assert_meets_contract(
            "Gemm", result, a, b, c, alpha=0.5, beta=-2.0, transA=trans_a, transB=trans_b
        )


@every_kernel
@pytest.mark.parametrize("c_shape", [(), (1,), (21,), (1, 21), (9, 1), (9, 21)])
def test_c_broadcasts(isa, dtype, c_shape):
    a, b, c = normal(dtype, (9, 5), (5, 21), c_shape)
    assert_meets_contract("Gemm", ow.gemm(a, b, c, isa=isa), a, b, c)


@every_kernel
def test_c_is_not_read_when_beta_is_zero(isa, dtype):
    a, b = normal(dtype, (3, 5), (5, 4))
    assert_meets_contract("Gemm", ow.gemm(a, b, np.full(4, np.nan, dtype), beta=0, isa=isa), a, b)


@every_kernel
@pytest.mark.parametrize(
    "shapes",
    [
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 3, 4, 5), (5, 6)),
        ((4, 5), (2, 5, 6)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((0, 4, 5), (1, 5, 6)),
        ((2, 4, 0), (0, 6)),
    ],
)
def test_matmul_follows_numpy(isa, dtype, shapes):
    a, b = normal(dtype, *shapes)
    assert_meets_contract("MatMul", ow.matmul(a, b, isa=isa), a, b)


@pytest.mark.parametrize("isa", ISAS)
def test_half_precision_accumulates_in_float32(isa):
    ones = np.ones(8192, "float16")  # a float16 sum would stop at 2048
    assert ow.matmul(ones, ones, isa=isa) == 8192


@every_kernel
def test_threads_never_change_the_bits(isa, dtype):
    for m in (1, 14, 150):
        a, b = normal(dtype, (m, 300), (300, 200))
        threaded = ow.matmul(a, b, isa=isa, threads=3, tuning={"parallel_threshold": 1})
        assert threaded.tobytes() == ow.matmul(a, b, isa=isa, threads=1).tobytes()


def test_a_python_number_keeps_the_arrays_type():
    a, b = normal("float16", (2, 3), (3, 4))
    assert_meets_contract("Gemm", ow.gemm(a, b, 1.5), a, b, np.array(1.5, "float16"))


@pytest.mark.parametrize("shapes", [((2, 3), (4, 5)), ((2, 3), (3, 5), (2,)), ((3,), (3, 5))])
def test_gemm_refuses_shapes_that_do_not_fit(shapes):
    with pytest.raises(ValueError, match="gemm: "):
        ow.gemm(*normal("float32", *shapes))


@pytest.mark.parametrize("shapes", [((2, 3), (4, 5)), ((2, 2, 3), (3, 3, 5)), ((), (3,))])
def test_matmul_refuses_shapes_that_do_not_fit(shapes):
    with pytest.raises(ValueError, match="matmul: "):
        ow.matmul(*normal("float32", *shapes))


@pytest.mark.parametrize(("rows", "last_pass"), [(24, 1), (24, 100), (48, 2)])
def test_deep_constant_weights_whose_last_pass_is_too_short_to_cross(rows, last_pass):
    depth = 64 * 1024 + last_pass
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, "float32") for shape in [(rows, depth), (depth, 256)])
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["a", "b"], ["y"])],
        "deep",
        [helper.make_tensor_value_info("a", TensorProto.FLOAT, a.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [rows, 256])],
        [numpy_helper.from_array(b, "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    [y] = ow.Session(model).run(None, {"a": a})
    # The documented bound is too wide at this depth to notice a lost pass.
    np.testing.assert_allclose(y, a.astype("float64") @ b.astype("float64"), atol=0.01, rtol=0)
