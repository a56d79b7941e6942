"""float32 weights that a half type holds exactly may be kept in it, and that changes no bit."""

import numpy as np
import pytest
from support.contracts import ISAS, assert_meets_contract, normal
from support.models import kernels_run, parse

import opwright as ow

# More than one pass over an odd depth, and a last panel that is not full.
DEPTH, COLUMNS = 1031, 133
VECTOR_ISAS = [isa for isa in ISAS if isa != "scalar"]
every_kind = pytest.mark.parametrize("half", ["float16", "bfloat16"])
every_isa = pytest.mark.parametrize("isa", VECTOR_ISAS)


def weights_from(half):
    (w,) = normal("float32", (DEPTH, COLUMNS), seed=1)
    w[5, :3] = 2.0**-24, -0.0, 1e-3
    if half == "bfloat16":
        w[900, 1] = 2.0**-100  # which float16 does not hold
    return w.astype(half).astype("float32")


def session_of(w, isa, transposed=False):
    body = f"y = Gemm <transB = {int(transposed)}> (x, w)"
    graph = f"g (float[m, {DEPTH}] x) => (float[m, {COLUMNS}] y) {{ {body} }}"
    return ow.Session(parse(graph, w=w.T.copy() if transposed else w), isa=isa)


@every_isa
@every_kind
@pytest.mark.parametrize("transposed", [False, True])
def test_the_results_and_the_kernels_name_are_those_of_float32(isa, half, transposed):
    w = weights_from(half)
    full = w.copy()
    full[0, -1] = 0.1
    halved, plain = session_of(w, isa, transposed), session_of(full, isa, transposed)
    assert halved.explain()[0].kernel == plain.explain()[0].kernel
    for rows in (1, 2, 3, 7, 40):
        (x,) = normal("float32", (rows, DEPTH))
        with kernels_run() as used:
            (y,) = halved.run(None, {"x": x})
        assert set(used) == {plain.explain()[0].kernel}
        assert_meets_contract("MatMul", y, x, w)
        assert y[:, :-1].tobytes() == plain.run(None, {"x": x})[0][:, :-1].tobytes()


@every_isa
@every_kind
@pytest.mark.parametrize("place", [0, 1024, DEPTH * COLUMNS - 1])
@pytest.mark.parametrize("value", [1 + 2.0**-23, 65520.0, 2.0**-126 * (1 + 2.0**-8)])
def test_one_weight_that_needs_float32_is_not_rounded(isa, half, place, value):
    w = weights_from(half)
    w.flat[place] = value
    row = place // COLUMNS
    (y,) = session_of(w, isa).run(None, {"x": np.eye(1, DEPTH, row, dtype="float32")})
    np.testing.assert_array_equal(y[0], w[row])
