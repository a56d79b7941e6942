import itertools

import numpy as np
import pytest
import scipy.spatial.distance
from support.contracts import ISAS, assert_meets_contract, default_of, normal
from support.models import kernels_run, stock_session

import opwright as ow
from opwright.domains.com_microsoft.cdist.reference import reference
from opwright.dtypes import SHORT_NAMES

METRICS = [("sqeuclidean", None), ("euclidean", None), ("cityblock", None), ("cosine", None)]
METRICS += [("minkowski", p) for p in (0.5, 1, 2, 3, np.inf)]
AROUND_WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 32, 33, 63, 64, 65, 129)

every_kernel = pytest.mark.parametrize(
    ("isa", "dtype"), list(itertools.product(ISAS, ["float32", "float64"]))
)


def order(p):
    return {} if p is None else {"p": p}


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_the_reference_agrees_with_scipy(metric, p):
    a, b = normal("float64", (5, 7), (6, 7))
    expected = scipy.spatial.distance.cdist(a, b, metric, **order(p))
    np.testing.assert_allclose(reference(a, b, metric, **order(p)).astype(float), expected, 1e-12)


@every_kernel
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_sizes_around_vector_and_tile_widths(isa, dtype, metric):
    for m, k, n in itertools.product((1, 2, 3, 5, 13, 33), AROUND_WIDTHS, (1, 3, 8, 17, 33)):
        a, b = normal(dtype, (m, n), (k, n))
        assert_meets_contract("CDist", ow.cdist(a, b, metric, isa=isa), a, b, metric=metric)
    for (m, k), n in itertools.product([(1, 9), (9, 1), (30, 37)], (*AROUND_WIDTHS, 1025, 4097)):
        a, b = normal(dtype, (m, n), (k, n))
        assert_meets_contract("CDist", ow.cdist(a, b, metric, isa=isa), a, b, metric=metric)


@every_kernel
@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_every_metric_far_from_the_origin(isa, dtype, metric, p):
    for shapes in [((3, 5), (4, 5)), ((40, 19), (70, 19))]:
        a, b = (x + 4096 for x in normal(dtype, *shapes))
        b[1] = a[2]
        result = ow.cdist(a, b, metric, p, isa=isa)
        assert_meets_contract("CDist", result, a, b, metric=metric, **order(p))
        assert result[2, 1] == 0
        assert (result >= 0).all()


@pytest.mark.parametrize("isa", ISAS)
def test_neighbouring_points_at_8192_are_one_apart(isa):
    with kernels_run() as calls:
        result = ow.cdist(np.float32([[8192, 8192]]), np.float32([[8193, 8192]]), isa=isa)
    assert result.tolist() == [[1]]
    assert calls == {f"cdist.f32.{isa.removesuffix('_bf16')}": 1}


@every_kernel
def test_non_finite_values_propagate(isa, dtype):
    for rows in (3, 40):
        a, b = normal(dtype, (rows, 9), (rows, 9))
        a[0, 8], a[1, 0], b[2, 0], b[1, 3] = np.nan, np.inf, np.inf, -np.inf
        assert_meets_contract("CDist", ow.cdist(a, b, isa=isa), a, b)


@every_kernel
def test_threads_and_tuning_never_change_the_bits(isa, dtype):
    threshold = default_of(f"cdist.{SHORT_NAMES[dtype]}.parallel_threshold")
    for k in (threshold // (64 * 32) - 1, threshold // (64 * 32) + 1):
        a, b = normal(dtype, (64, 32), (k, 32))
        alone = ow.cdist(a, b, isa=isa, threads=1)
        assert_meets_contract("CDist", alone, a, b)
        for threads, tuning in [(2, None), (7, None), (3, {"parallel_threshold": 1})]:
            np.testing.assert_array_equal(
                ow.cdist(a, b, isa=isa, threads=threads, tuning=tuning), alone
            )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("features", [40, 1030])
def test_large_sets_keep_the_digits_of_their_near_pairs(metric, features):
    """Some CPUs expand these squares, and must notice which pairs that spoils."""
    a, b = normal("float32", (130, features), (140, features))
    b[:12] = a[:12] + b[:12] * np.float32(0.3) ** np.arange(12, dtype="float32")[:, None]
    b[12] = a[12]
    a, b = a.astype("float16"), b.astype("float16")
    wide = a.astype("float32"), b.astype("float32")
    matrix = ow.cdist(*wide, metric, threads=1)
    assert_meets_contract("CDist", matrix[:13, :20], wide[0][:13], wide[1][:20], metric=metric)
    eager = {"threads": 3, "tuning": {"parallel_threshold": 1}}
    np.testing.assert_array_equal(ow.cdist(a, b, metric, **eager), matrix)
    np.testing.assert_array_equal(ow.knn(a, b, 3, metric, **eager)[0], np.sort(matrix)[:, :3])


def test_a_changed_input_is_read_again():
    a, b = normal("float32", (64, 16), (64, 16))
    ow.cdist(a, b)
    b += 1
    assert_meets_contract("CDist", ow.cdist(a, b), a, b)


def test_empty_sides_give_empty_results():
    assert ow.cdist(np.ones((0, 3)), np.ones((4, 3))).shape == (0, 4)
    assert ow.cdist(np.ones((4, 3)), np.ones((0, 3))).shape == (4, 0)


def test_cosine_of_a_zero_row_is_nan():
    assert np.isnan(ow.cdist([[0.0, 0.0]], [[1.0, 2.0]], "cosine")).all()


@pytest.mark.parametrize(
    ("a", "b", "keywords", "message"),
    [
        ((2, 3), (2, 4), {}, r"3.*4"),
        ((3,), (2, 3), {}, r"\[3\]"),
        ((2, 0), (2, 0), {}, "feature"),
        ((2, 3), (2, 3), {"metric": "hamming"}, "hamming.*sqeuclidean.*cosine"),
        ((2, 3), (2, 3), {"metric": "minkowski", "p": 0}, "p"),
        ((2, 3), (2, 3), {"p": 3}, "minkowski"),
        ((3_000_000, 1), (3_000_000, 1), {}, "GiB"),
    ],
)
def test_bad_arguments_name_the_cause(a, b, keywords, message):
    with pytest.raises(ValueError, match=message):
        ow.cdist(np.ones(a), np.ones(b), **keywords)


@every_kernel
@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_knn_is_cdist_then_a_stable_sort(isa, dtype, metric, p):
    rng = np.random.default_rng(0)
    for m, points, n, k in [(1, 3000, 3, 7), (33, 500, 17, 1), (20, 70, 2, 70), (0, 4, 2, 2)]:
        # Whole numbers make ties.
        a, b = (rng.integers(1, 5, shape).astype(dtype) for shape in ((m, n), (points, n)))
        b[1, 0] = np.nan
        matrix = ow.cdist(a, b, metric, p, isa=isa)
        expected = np.argsort(matrix, axis=1, kind="stable")[:, :k]
        for threads in (1, 3):
            distances, indices = ow.knn(
                a, b, k, metric, p, isa=isa, threads=threads, tuning={"parallel_threshold": 1}
            )
            np.testing.assert_array_equal(indices, expected, strict=True)
            np.testing.assert_array_equal(
                distances, np.take_along_axis(matrix, expected, 1), strict=True
            )


@pytest.mark.parametrize("k", [0, -1, 6])
def test_knn_refuses_k_outside_the_points(k):
    with pytest.raises(ValueError, match=f"k.*{k}"):
        ow.knn(np.ones((2, 3)), np.ones((5, 3)), k)


@pytest.mark.parametrize("p", [1.5, 3, 7, 0.7])
@pytest.mark.parametrize("size", [1e-90, 1e-18, 1e18, 1e30, 1e200])
def test_float64_minkowski_far_from_one(p, size):
    np.testing.assert_allclose(
        ow.cdist([[size]], [[0.0]], "minkowski", p), size, rtol=3 * 2.0**-52 / min(p, 1)
    )


@pytest.mark.parametrize(
    ("attributes", "a", "b", "expected"),
    [
        ({"metric": "minkowski", "p": 10}, [0, 0], [3e4, 4e4], (3**10 + 4**10) ** 0.1 * 1e4),
        ({"metric": "minkowski", "p": 10}, [0, 0], [3e-9, 4e-9], (3**10 + 4**10) ** 0.1 * 1e-9),
        ({"metric": "minkowski", "p": 3}, [1, 2], [1, 2], 0),
        ({"metric": "minkowski", "p": 3}, [1, 2], [1, np.inf], np.inf),
        ({"metric": "cosine"}, [1e25, 0], [1e25, 1e25], 1 - 0.5**0.5),
        ({"metric": "cosine"}, [1e-30, 0], [1e-30, 1e-30], 1 - 0.5**0.5),
        ({"metric": "cosine"}, [0, 0], [1, 1], np.nan),
    ],
)
def test_the_expansion_keeps_the_kernels_range(attributes, a, b, expected):
    g = ow.GraphBuilder()
    g.output(g.CDist(*(g.input(name, "float32", [1, 2]) for name in "ab"), **attributes), "y")
    feeds = {"a": np.float32([a]), "b": np.float32([b])}
    for session in (ow.Session(g.model()), stock_session(ow.expand(g.model()))):
        np.testing.assert_allclose(session.run(None, feeds)[0], expected, rtol=1e-6)
