"""ow.attention, against NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.contracts import ISAS, assert_meets_contract, normal
from support.models import kernels_run
from support.processes import python

import opwright as ow

LOWEST = np.finfo("float32").min
Q, K, V = normal("float32", (2, 4, 19, 8), (2, 4, 150, 8), (2, 4, 150, 5))
every_path = pytest.mark.parametrize("queries", [1, 19], ids=["one query", "blocks"])
every_isa = pytest.mark.parametrize("isa", ISAS)


def formula(q, k, v, mask=0.0, scale=None):
    q, k, v = (x.astype("float64").repeat(q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5) + mask
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def assert_near(result, expected):
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-6)


@settings(max_examples=120, deadline=None, derandomize=True)
@given(st.data())
def test_any_sizes_and_masks_meet_the_bound(data):
    def one_of(*choices):
        return data.draw(st.sampled_from(choices))

    dtype, groups = one_of("float32", "float16", "bfloat16"), one_of(1, 2)
    heads, size = groups * one_of(1, 3), one_of(1, 7, 32, 80)
    queries, keys = one_of(1, 3, 16, 33), one_of(1, 5, 64, 131)
    shapes = (2, heads, queries, size), (2, groups, keys, size), (2, groups, keys, one_of(3, 40))
    plane = [one_of(1, n) for n in (2, heads, queries, keys)][one_of(0, 1, 2, 3, 4) :]
    q, k, v, noise = normal(dtype, *shapes, (2, heads, queries, keys))
    noise = np.resize(noise, plane) * np.array(3, dtype)
    keep, mask = one_of((None, None), (np.asarray(noise > -2), None), (None, np.asarray(noise)))
    causal = one_of(False, True)
    result = ow.attention(q, k, v, mask if keep is None else keep, None, causal, isa=one_of(*ISAS))
    attributes = {"grouped": 1, "by_size": 1, "causal": "last" * causal}
    assert_meets_contract(
        "Attention", result, q, k, v, None, keep, mask, domain="ai.opwright", **attributes
    )


@every_isa
@every_path
def test_fewer_key_heads_a_scale_and_causal(isa, queries):
    q, k, v = Q[:, :, :queries], K[:, :2], V[:, :2]
    future = np.where(np.tri(queries, 150, 150 - queries), 0, -np.inf)
    with kernels_run() as calls:
        assert_near(
            ow.attention(q, k, v, scale=0.2, causal=True, isa=isa), formula(q, k, v, future, 0.2)
        )
    assert calls == {f"attention.f32.{isa.removesuffix('_bf16')}": 1}


@every_isa
@every_path
def test_a_row_at_the_lowest_float_is_uniform_and_one_at_minus_infinity_is_nan(isa, queries):
    q = Q[:, :, :queries]
    for lowest in (LOWEST, np.finfo("float64").min):
        result = ow.attention(q, K, V, np.full(150, lowest), isa=isa)
        assert_near(result, np.broadcast_to(V.mean(2, keepdims=True), result.shape))
    for hidden in (np.full(150, -np.inf), np.zeros(150, bool)):
        assert np.isnan(ow.attention(q, K, V, hidden, isa=isa)).all()


@every_isa
@every_path
@pytest.mark.parametrize("key", [3, 140])
def test_a_large_score_outweighs_a_mask_of_minus_ten_thousand(isa, queries, key):
    q, k = np.ones_like(Q[:, :, :queries]), K.copy()
    k[:, :, key] = 1e4
    mask = np.where(np.arange(150) // 64 == 1, 0, -1e4).astype("float32")
    assert_near(ow.attention(q, k, V, mask, isa=isa), V[:, :, [key] * queries])


@every_isa
@every_path
def test_a_nan_reaches_the_queries_that_meet_it(isa, queries):
    q, mask = Q[:, :, :queries].copy(), np.zeros((2, 4, 1, 150), "float32")
    q[0, 0, 0, 3] = mask[1, 2, 0, 149] = np.nan
    assert_near(ow.attention(q, K, V, mask, isa=isa), formula(q, K, V, mask))


def test_threads_out_and_strides_change_no_bit():
    q, k, v = normal("float32", *[(1, 2, 300, 24)] * 3)
    expected, out = ow.attention(q, k, v, threads=1), np.empty_like(q)
    assert ow.attention(np.asfortranarray(q), k, v, threads=3, out=out) is out
    np.testing.assert_array_equal(out, expected)


@every_isa
@pytest.mark.parametrize("queries", [1, 2])
def test_a_long_cache_with_shared_heads_and_an_unwritten_end(isa, queries):
    q, k, v, bias = normal("float32", (2, 6, queries, 24), *[(2, 2, 2500, 24)] * 2, (6, 1, 2500))
    bias[..., 2300:] = -np.inf
    expected = formula(q, k, v, bias)
    v[:, :, 2300:] = np.nan
    result = ow.attention(q, k, v, bias, isa=isa, threads=1)
    assert_near(result, expected)
    apart = ow.attention(q, k.repeat(3, 1), v.repeat(3, 1), bias, isa=isa, threads=3)
    np.testing.assert_array_equal(result, apart)


def test_empty_sizes():
    assert ow.attention(Q[:0], K[:0], V[:0]).shape == (0, 4, 19, 5)
    assert ow.attention(Q[:, :, :0], K, V).shape == (2, 4, 0, 5)
    np.testing.assert_array_equal(
        ow.attention(Q, K[:, :, :0], V[:, :, :0]), np.zeros((2, 4, 19, 5))
    )


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ((Q[0], K, V), ValueError, "must have 4 axes"),
        ((Q, K[..., :7], V), ValueError, "same size"),
        ((Q, K[:, :3], V[:, :3]), ValueError, "divide the query heads"),
        ((Q, K, V[:, :, :9]), ValueError, "one value for each key"),
        ((Q, K, V, np.zeros(149)), ValueError, "does not broadcast"),
        ((Q, K, V, np.ones(150, int)), TypeError, r"astype\(bool\)"),
        ((Q, K, V, None, "big"), TypeError, "scale must be a number"),
        ((Q, K, V, None, None, "yes"), TypeError, "causal must be True or False"),
        ((Q.astype("float64"), K, V), TypeError, "q is float64"),
    ],
)
def test_bad_input_names_its_cause(arguments, error, cause):
    with pytest.raises(error, match=cause):
        ow.attention(*arguments)


def test_memory_is_linear_in_the_length():
    script = """
import resource, numpy as np, opwright as ow
x = np.ones((1, 1, 8000, 4), "float32")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
ow.attention(x, x, x, np.ones(8000, bool), threads=1)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""
    assert float(python(script)) < 1.2  # the scores would take 256 MB


@every_isa
@pytest.mark.parametrize("causal", [False, True])
def test_heads_too_long_for_one_stretch_of_keys_or_of_queries(isa, causal):
    q, k, v = normal("float32", (1, 2, 801, 24), (1, 2, 1100, 24), (1, 2, 1100, 40))
    mask = np.where(np.tri(801, 1100, 299 if causal else 1100), 0, -np.inf)
    assert_near(ow.attention(q, k, v, causal=causal, isa=isa, threads=1), formula(q, k, v, mask))
