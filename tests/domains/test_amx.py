"""Products on Intel's matrix unit, or on a build that emulates it."""

import numpy as np
import pytest
from onnx.helper import make_node
from support.contracts import ISAS

import opwright as ow
from opwright.measure.small_models import make_model

HAS_AMX = "amx" in ow.cpu_info().features and ISAS[-1] == "avx512_bf16"
needs_amx = pytest.mark.skipif(not HAS_AMX, reason="this CPU has no AMX")
RNG = np.random.default_rng(0)
A, B = RNG.standard_normal((100, 300), "float32"), RNG.standard_normal((300, 130), "float32")
MODEL = make_model([make_node("MatMul", ["a", "b"], ["y"])], {"a": A}, {"b": B}, {"y": A.dtype})


def run(a, **options):
    return ow.Session(MODEL, **options).run(None, {"a": a})[0]


@needs_amx
@pytest.mark.parametrize("precision", ["exact", "int8"])
def test_explain_says_where_amx_is_used(precision):
    [row] = ow.Session(MODEL, precision=precision).explain()
    assert "on amx" in row.reason.lower()
    for options in ({"disable": ["amx"]}, {"disable": ["avx512_bf16"]}, {"isa": "avx512"}):
        [row] = ow.Session(MODEL, precision=precision, **options).explain()
        assert "amx" not in row.reason.lower()


@needs_amx
@pytest.mark.parametrize("scale", [1, 1e-36, 1e20])
def test_pieces_are_as_accurate_as_float32(scale):
    a = A * np.float32(scale)
    truth = a.astype("float64") @ B.astype("float64")
    pieces, plain = run(a), run(a, disable=["amx"])
    assert (pieces != plain).any()
    assert np.linalg.norm(pieces - truth) <= np.linalg.norm(plain - truth)


@needs_amx
@pytest.mark.parametrize("value", [1e30, 3e38, np.inf, np.nan])
def test_what_overflows_in_pieces_is_computed_without_them(value):
    a = A.copy()
    a[-1, -1] = value
    np.testing.assert_array_equal(run(a), run(a, disable=["amx"]))
