"""Arrays as users have them."""

import numpy as np
import pandas as pd
import pytest
from support.contracts import normal
from support.layouts import LAYOUTS

import opwright as ow
from opwright.registry.tuning import resolve_tuning

FUNCTIONS = {
    "cdist": (ow.cdist, (6, 5), (7, 5)),
    "bias_gelu": (ow.bias_gelu, (6, 5), (5,)),
    "gemm": (ow.gemm, (6, 5), (5, 7)),
    "matmul": (ow.matmul, (6, 5), (5, 7)),
}


@pytest.fixture(params=FUNCTIONS)
def call(request):
    function, *shapes = FUNCTIONS[request.param]
    return function, *normal("float32", *shapes)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_result(call, layout):
    function, a, b = call
    result = function(LAYOUTS[layout](a), LAYOUTS[layout](b))
    np.testing.assert_array_equal(result, function(a, b), strict=True)
    assert result.flags.writeable


def test_lists_and_nullable_frames():
    assert ow.cdist([[0, 0]], [[3, 4]], "euclidean").tolist() == [[5]]
    assert ow.matmul([[1, 2]], [[3], [4.5]]).tolist() == [[12]]
    frame = pd.DataFrame({"x": [3.0], "y": [4]}).convert_dtypes()
    assert ow.cdist(frame, [[0.0, 0.0]]).tolist() == [[25]]


@pytest.mark.parametrize(
    ("first", "second", "promoted"),
    [
        ("float32", "float64", "float64"),
        ("int16", "float32", "float32"),
        ("int64", "float32", "float64"),
        ("float16", "float32", "float32"),
    ],
)
def test_mixed_types_follow_numpy(first, second, promoted):
    result = ow.cdist(np.array([[1, 2]], first), np.array([[4, 6]], second))
    np.testing.assert_array_equal(result, np.array([[25]], promoted), strict=True)


@pytest.mark.parametrize("dtype", ["int64", "bool", "complex64", "U1", "datetime64[s]"])
def test_unsupported_types_are_named(dtype):
    with pytest.raises(TypeError, match=r"cdist: a is .*float32, float64"):
        ow.cdist(np.ones((2, 2)).astype(dtype), np.ones((2, 2)).astype(dtype))


def test_what_an_array_would_lose_is_refused():
    with pytest.raises(ValueError, match="a has masked values"):
        ow.cdist(np.ma.masked_equal([[1.0, 2.0]], 2), [[0.0, 0.0]])
    with pytest.raises(ValueError, match="b is not a rectangular array"):
        ow.cdist([[1.0]], [[1.0], [1.0, 2.0]])
    with pytest.raises(TypeError, match="a is object"):
        ow.cdist(pd.DataFrame({"x": [1.0, None]}, dtype="Float64").assign(y=1), [[0.0, 0.0]])


def test_out_is_filled_and_returned(call):
    function, a, b = call
    expected = function(a, b)
    out = np.empty_like(expected)
    assert function(a, b, out=out) is out
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "layout", ["fortran", "strided", "read-only", "unaligned", "big-endian", "frame"]
)
def test_an_awkward_out_is_refused(call, layout):
    function, a, b = call
    with pytest.raises((ValueError, TypeError), match="out "):
        function(a, b, out=LAYOUTS[layout](function(a, b)))


def test_a_wrong_or_overlapping_out_is_refused(call):
    function, a, b = call
    expected = function(a, b)
    with pytest.raises(ValueError, match="out has shape"):
        function(a, b, out=expected[1:])
    with pytest.raises(TypeError, match="out is float64"):
        function(a, b, out=expected.astype("float64"))
    with pytest.raises(ValueError, match="overlaps"):
        function(expected.reshape(-1)[-a.size :].reshape(a.shape), b, out=expected)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"threads": 0}, ValueError, "threads"),
        ({"threads": 1.5}, TypeError, "threads"),
        ({"isa": "sse"}, ValueError, "sse.*avx2"),
        ({"isa": 2}, TypeError, "isa"),
        ({"tuning": {"blocks": 1}}, ValueError, "blocks.*cdist.f32.block_size"),
        ({"tuning": {"max_workers": -1}}, ValueError, "between"),
    ],
)
def test_bad_options(call, keywords, error, message):
    function, a, b = call
    with pytest.raises(error, match=message):
        function(a, b, **keywords)


def test_the_more_specific_tuning_key_wins():
    values = resolve_tuning({"cdist.f64.max_workers": 4, "cdist.max_workers": 3, "max_workers": 2})
    assert [values[f"{k}.max_workers"] for k in ("gemm.f16", "cdist.f32", "cdist.f64")] == [2, 3, 4]
