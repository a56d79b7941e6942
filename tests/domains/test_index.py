import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opwright as ow
from opwright.domains.ai_opwright.nearest_neighbors.reference import error_bound, reference
from opwright.dtypes import BFLOAT16

CODED = ("euclidean", "sqeuclidean", "cosine", "inner_product")
DTYPES = (np.dtype("float32"), np.dtype("float64"), np.dtype("float16"), BFLOAT16)
ISAS = ow.cpu_info().isas


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1], strict=True)
    np.testing.assert_array_equal(found[0], expected[0], strict=True)


def full_scan(index, queries, k):
    """Asking for every point rules none out, so the stable order of their values is the truth."""
    values, indices = index.search(queries, len(index))
    by_point = np.empty_like(values)
    np.put_along_axis(by_point, indices, values, axis=1)
    ranked = -by_point if index.metric == "inner_product" else by_point
    best = np.argsort(ranked, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(by_point, best, axis=1), best


def used_codes(index, queries, k):
    return index._held.search(queries, k, 1)[2]


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("metric", [*CODED, "cityblock", "chebyshev", "minkowski"])
def test_against_the_reference(metric, dtype, isa):
    points, queries = normal(9001, 37, dtype=dtype), normal(7, 37, seed=1, dtype=dtype)
    p = 3.0 if metric == "minkowski" else None
    index = ow.Index(points, metric, p, isa=isa)
    wide = [x.astype("f8" if dtype == "f8" else "f4") for x in (queries, points)]
    exact, best = reference(*wide, 3, metric, p or 2)
    for values, indices in (
        index.search(queries, 3),
        ow.knn(queries, points, 3, metric, p, isa=isa),
    ):
        assert values.dtype == wide[0].dtype
        assert (np.abs(values - exact) <= error_bound(exact, *wide, 3, metric, p or 2)).all()
        assert np.array_equal(indices, best)
    assert used_codes(index, wide[0], 3) == (metric in CODED)


def hard(rng, kind, count, features):
    x = rng.normal(size=(count, features))
    if kind == "offset":
        return x + 10.0 ** rng.uniform(1, 7)
    if kind == "ties":
        return np.round(x)
    if kind == "duplicates":
        return x[rng.integers(count // 20, size=count)]
    if kind == "clusters":
        return x[rng.integers(200, size=count)] + x * 10.0 ** rng.uniform(-8, -1)
    if kind == "norms":
        return x * 10.0 ** (rng.choice([2, 8, 30]) * rng.uniform(-1, 1, (count, 1)))
    if kind == "scale":
        return x * 10.0 ** rng.choice([-300, -160, -42, -22, -19, 16, 19, 36, 150, 300])
    if kind == "one feature":
        x[:, 0] *= 1e4
    if kind == "sorted":
        x = x[np.argsort(-np.abs(x).sum(axis=1))]
    if kind == "not finite":
        x[rng.integers(count, size=30), 0] = rng.choice([np.nan, np.inf, -np.inf, 1e30], 30)
        x[rng.integers(count, size=3)] = 0
    if kind == "aligned errors":  # every code is rounded the same way, so the bound is tight
        x = rng.integers(0, 3, size=x.shape) * rng.choice([0, 0.499], (count, 1)) + 1
        x[: count // 2 + 999] = 0
        x[:, 0] = rng.choice([-127, 127], count)
        x = rng.permutation(x + rng.normal(size=x.shape) * 1e-3)
    return x


KINDS = "offset,ties,duplicates,clusters,norms,scale,one feature,sorted,not finite,aligned errors"


@pytest.mark.parametrize("kind", KINDS.split(","))
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    metric=st.sampled_from(CODED),
    dtype=st.sampled_from(DTYPES[:2] * 2 + DTYPES),
    features=st.sampled_from([17, 32, 70]),
    k=st.sampled_from([1, 2, 7]),
    isa=st.sampled_from(ISAS),
)
def test_hard_data_against_a_full_scan(kind, seed, metric, dtype, features, k, isa):
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        rows = hard(rng, kind, 16_000 + seed % 64, features).astype(dtype)
    points, queries = rows[3:], rows[[0, 1, 2, 500, -1]]
    index = ow.Index(points, metric, isa=isa)
    assert index.nbytes > points.nbytes
    for some in (queries, queries[:1], queries[3:]):
        assert_same(index.search(some, k), full_scan(index, some, k))


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("scale", [1, 1e-22, 1e18])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "cityblock"])
def test_points_that_only_the_order_of_their_sums_tells_apart(metric, scale, isa):
    """One query screens points by sums in another order, which must not lose a winner."""
    rng = np.random.default_rng(0)
    points = rng.permuted(np.tile(normal(200) * np.float32(scale), (9000, 1)), axis=1)
    index, query = ow.Index(points, metric, isa=isa), np.full((1, 200), scale, "f4")
    assert_same(index.search(query, 20), full_scan(index, query, 20))


@pytest.mark.parametrize("metric", [*CODED, "cityblock"])
@pytest.mark.parametrize(("count", "features"), [(40, 5), (20_000, 64), (3000, 1100)])
def test_the_same_bits_in_any_batch_and_on_any_threads(metric, count, features):
    index = ow.Index(normal(count, features), metric)
    queries = normal(200, features, seed=1)
    values, indices = index.search(queries, 4, threads=1)
    for rows in (slice(1), slice(5, 7), slice(20, 33), slice(200)):
        assert_same(index.search(queries[rows], 4, threads=3), (values[rows], indices[rows]))


def test_it_notices_a_useless_bound_and_tries_again_later():
    points = normal(30_000, 64)
    points[-9000:] = points[0] + points[-9000:] * 1e-5
    index, near, far = ow.Index(points), points[-20:] + 1e-3, -points[1:21] - points[0]
    for _ in range(6):
        assert not used_codes(index, near, 5)
    assert_same(index.search(near, 5), full_scan(index, near, 5))
    assert any(used_codes(index, far, 5) for _ in range(17))


def test_adding_in_pieces_gives_the_same_index():
    points, queries = (
        normal(12_000, 48) + np.arange(12_000)[:, None].astype("f4") / 4000,
        normal(9, 48),
    )
    index = ow.Index(points[:0])
    for piece in np.split(points, [1, 2, 40, 40, 5000, 5001, 5100, 7000]):
        twin = copy.copy(index)
        index.add(piece)
        twin.add(-piece)
    assert len(index) == len(points)
    assert_same(index.search(queries, 5), ow.Index(points).search(queries, 5))
    assert used_codes(index, queries, 5)


def test_searches_from_many_threads_while_points_are_added():
    points, queries = normal(20_000, 32), normal(4, 32, seed=1)
    sizes = range(10_000, 20_001, 500)
    possible = [ow.Index(points[:size]).search(queries, 3)[1].tolist() for size in sizes]
    index = ow.Index(points[:10_000])
    with ThreadPoolExecutor(6) as pool:
        searches = [pool.submit(index.search, queries, 3) for _ in range(400)]
        for size in sizes[:-1]:
            index.add(points[size : size + 500])
    assert all(search.result()[1].tolist() in possible for search in searches)
    assert index.search(queries, 3)[1].tolist() == possible[-1]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_it_keeps_its_own_copy_and_pickles(dtype):
    points, queries = normal(8000, 40, dtype=dtype), normal(3, 40, seed=1)
    index = ow.Index(points, "minkowski", 2)
    before = index.search(queries, 4)
    points[:] = 0
    again = pickle.loads(pickle.dumps(index))
    assert (again.dtype, len(again), repr(again)) == (dtype, 8000, repr(index))
    assert_same(index.search(queries, 4), before)
    assert_same(again.search(queries, 4), before)


def test_float64_queries_are_not_rounded():
    points = np.array([[2.0**24], [2.0**24 + 2]], "f4")
    values, indices = ow.Index(points).search(np.array([[2.0**24 + 1 + 2.0**-20]]), 1)
    assert (values.item(), indices.item()) == (1 - 2.0**-20, 1)


def test_memory_and_usage():
    points = normal(5000, 384)
    index, before = ow.Index(points), ow.kernel_usage()
    assert points.nbytes < index.nbytes <= 1.3 * points.nbytes
    index.search(points[:1], 1)
    assert [name[:7] for name in ow.kernel_usage() - before] == ["knn.f32"]


def test_a_progress_bar(capsys):
    ow.Index(normal(50, 3), progress=True)
    assert "Indexing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda i: i.search(normal(2, 4), 1), ValueError, "differ in their number of features"),
        (lambda i: i.add(normal(2, 4)), ValueError, "differ in their number of features"),
        (lambda i: i.search(normal(3), 1), ValueError, "must have rank 2"),
        (lambda i: i.search(normal(1, 3), 0), ValueError, "between 1 and 5"),
        (lambda i: i.search(normal(1, 3), 6), ValueError, "between 1 and 5"),
        (lambda i: i.search(normal(1, 3), 1.0), TypeError, "k must be an integer"),
        (lambda i: i.search(normal(1, 3), 1, threads=0), ValueError, "threads must be"),
        (lambda i: i.search([["a"] * 3], 1), TypeError, "astype"),
        (lambda i: i.add(normal(1, 3, dtype="f8")), TypeError, "would round"),
        (lambda i: ow.Index(np.ones((2, 2), int)), TypeError, "astype"),
        (lambda i: ow.Index(np.ones((2, 0))), ValueError, "no features"),
        (lambda i: ow.Index(np.ones((2, 2)), "dot"), ValueError, "inner_product"),
        (lambda i: ow.Index(np.ones((0, 2))).search([[1, 2]], 1), ValueError, "no points"),
    ],
)
def test_bad_input(call, error, message):
    index = ow.Index(normal(5, 3))
    with pytest.raises(error, match=message):
        call(index)
    assert len(index) == 5


@pytest.mark.parametrize("metric", ["cosine", "cityblock", "minkowski", "chebyshev"])
@pytest.mark.parametrize("shape", [(1, 20), (30, 20), (9, 1500)])
@pytest.mark.parametrize(("left", "right"), [("f4", "f2"), (BFLOAT16, "f2"), ("f8", BFLOAT16)])
def test_mixed_types_are_widened_exactly(left, right, shape, metric):
    a, b = normal(*shape, dtype=left), normal(300, shape[1], seed=1, dtype=right)
    wide, p = "f8" if left == "f8" else "f4", 2.7 if metric == "minkowski" else None
    found = ow.cdist(a, b, metric, p)
    expected = ow.cdist(a.astype(wide), b.astype(wide), metric, p)
    np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(wide).eps, strict=True)


def test_half_points_are_not_copied():
    points = normal(50_000, 64, dtype="f2")
    tracemalloc.start()
    ow.knn(normal(1, 64), points, 1)
    ow.cdist(points, points[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < points.nbytes / 10


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("k", [256, 1000, 4999, 5000])
def test_a_large_k_with_ties_and_nan(k, dtype):
    points, queries = (
        np.round(normal(5000, 3, dtype=dtype) * 4),
        np.round(normal(30, 3, dtype=dtype)),
    )
    points[::17, 0] = np.nan
    for metric, values in (
        ("sqeuclidean", ow.cdist(queries, points)),
        ("inner_product", queries @ points.T),
    ):
        best = np.argsort(-values if metric == "inner_product" else values, kind="stable")[:, :k]
        expected = np.take_along_axis(values, best, axis=1), best
        assert_same(ow.knn(queries, points, k, metric, threads=3), expected)


@pytest.mark.parametrize("metric", [*CODED, "chebyshev"])
@pytest.mark.parametrize("count", [500, 12_000])
def test_a_node_with_constant_points(metric, count):
    points, queries = normal(count, 48), normal(40, 48, seed=1)
    g = ow.GraphBuilder()
    x = g.input("x", "float32", ["n", 48])
    outputs = g.node(
        "NearestNeighbors",
        x,
        g.constant(points),
        domain="ai.opwright",
        outputs=2,
        k=4,
        metric=metric,
    )
    for output in outputs:
        g.output(output)
    model = g.model()
    expected = ow.Index(points, metric).search(queries, 4)
    for source in (model, ow.optimize(model)):
        assert_same(ow.Session(source).run(None, {"x": queries}), expected)
    values, indices = ow.Session(ow.expand(model)).run(None, {"x": queries})
    assert np.array_equal(indices, expected[1])
    np.testing.assert_allclose(values, expected[0], rtol=1e-5)
