import ml_dtypes
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.fusion import (
    PLACES,
    assert_fuses,
    assert_refused,
    checked_fuse,
    floats,
    ints,
    operators,
    random,
)
from support.snippets import (
    BROADCAST,
    CENTRES,
    KMEANS,
    NORMS,
    SCAN,
    TORCH_CDIST,
    TORCH_RIGHT,
    also_returning,
    followed_by,
)

import opwright as ow

SUM = "terms = Mul(d, d) y = ReduceSum"
SCAN_SUM = "total = ReduceSumSquare"
POWERS = BROADCAST.but(
    ("terms = Mul(d, d)", "size = Abs(d) terms = Pow(size, p)"), constants={"p": floats(3)}
)
SCAN_POWERS = SCAN.but(
    (SCAN_SUM, "size = Abs(d) terms = Pow(size, p) total = ReduceSum"),
    ("(d, last)", "(terms, last)"),
    constants={"p": floats([3])},
)
STORED = np.column_stack([CENTRES, np.ones(7), NORMS]).astype("float32")
TORCH_STORED = TORCH_CDIST.but((TORCH_RIGHT, ""), constants={"right": STORED})
TORCH_SCALED = TORCH_CDIST.but(
    ("scaled = Mul(a, scale)", ""),
    ("Pow(a,", "Pow(c,"),
    constants={"c": random(5, 4), "scaled": -2 * random(5, 4)},
)


def reduced_by(op_type):
    return BROADCAST.but((SUM, f"y = {op_type}"), ("(terms,", "(d,"))


def rooted(snippet, exponent):
    return followed_by(snippet, "y = Pow(t, root)", constants={"root": floats(exponent)})


SPELLINGS = {
    "Mul": (BROADCAST, "sqeuclidean"),
    "Pow": (BROADCAST.but(("Mul(d, d)", "Pow(d, two)")), "sqeuclidean"),
    "integer exponent": (
        BROADCAST.but(("Mul(d, d)", "Pow(d, two)"), constants={"two": ints(2)}),
        "sqeuclidean",
    ),
    "ReduceSumSquare": (reduced_by("ReduceSumSquare"), "sqeuclidean"),
    "ReduceL2": (reduced_by("ReduceL2"), "euclidean"),
    "ReduceL1": (reduced_by("ReduceL1"), "cityblock"),
    "Abs": (BROADCAST.but(("Mul(d, d)", "Abs(d)")), "cityblock"),
    "powers": (rooted(POWERS, 1 / 3), "minkowski"),
    "Sqrt": (followed_by(BROADCAST, "y = Sqrt(t)"), "euclidean"),
    "Pow root": (rooted(BROADCAST, [0.5]), "euclidean"),
    "points minus queries": (BROADCAST.but(("left, right", "right, left")), "sqeuclidean"),
    "negative axes": (
        BROADCAST.but(constants={"first": ints(-3), "second": ints(-2), "last": ints(-1)}),
        "sqeuclidean",
    ),
    "axes as attributes": (
        BROADCAST.but(
            ("(a, second)", "<axes = [1]> (a)"),
            ("(b, first)", "<axes = [0]> (b)"),
            ("> (terms, last)", ", axes = [-1]> (terms)"),
            opset=11,
        ),
        "sqeuclidean",
    ),
    "points broadcast as they are": (
        BROADCAST.but(("right = Unsqueeze(b, first)", ""), ("left, right", "left, b")),
        "sqeuclidean",
    ),
    "points stored unsqueezed": (
        BROADCAST.but(("right = Unsqueeze(b, first)", ""), constants={"right": random(1, 7, 4)}),
        "sqeuclidean",
    ),
    "one set of points": (BROADCAST.but(("(b, first)", "(a, first)")), "sqeuclidean"),
    "one feature": (BROADCAST.but(feeds={"a": random(5, 1), "b": random(7, 1)}), "sqeuclidean"),
    "no queries": (BROADCAST.but(feeds={"a": random(0, 4)}, declared={"a": "M, 4"}), "sqeuclidean"),
    "no points": (BROADCAST.but(feeds={"b": random(0, 4)}, declared={"b": "K, 4"}), "sqeuclidean"),
    "float64": (BROADCAST.as_type("float64"), "sqeuclidean"),
    "float16": (followed_by(BROADCAST, "y = Sqrt(t)").as_type("float16"), "euclidean"),
    "Scan": (SCAN, "sqeuclidean"),
    "Scan, untransposed": (SCAN.but(("Transpose <perm = [1, 0]>", "Identity")), "sqeuclidean"),
    "Scan, reversed Sub": (SCAN.but(("queries, row)", "row, queries)")), "sqeuclidean"),
    "Scan, roots and copies": (followed_by(SCAN, "u = Identity(t) y = Sqrt(u)"), "euclidean"),
    "Scan of powers": (rooted(SCAN_POWERS, [1 / 3]), "minkowski"),
    "Scan of first powers": (SCAN_POWERS.but(constants={"p": floats([1])}), "cityblock"),
    "Scan of overridable points": (SCAN.but(feeds={"b": random(7, 4) + 1}), "sqeuclidean"),
    "KMeans": (KMEANS, "sqeuclidean"),
    "KMeans, commuted": (
        KMEANS.but(
            ("own, zero)", "zero, own)"),
            ("own, dots", "dots, own"),
            ("norms, partial", "partial, norms"),
        ),
        "sqeuclidean",
    ),
    "KMeans by MatMul": (
        KMEANS.but(
            ("zeros = Mul(own, zero)", ""),
            ("Gemm <alpha = -2.0, transB = 1> (a, centres, zeros)", "MatMul(a, centres)"),
            constants={"centres": -2 * CENTRES.T},
        ),
        "sqeuclidean",
    ),
    "torch.cdist": (TORCH_CDIST, "sqeuclidean"),
    "torch.cdist, clamped": (
        followed_by(TORCH_CDIST, "u = Max(zero, t) y = Sqrt(u)", constants={"zero": floats(0)}),
        "euclidean",
    ),
    "torch.cdist, ones like the norms": (
        TORCH_CDIST.but(
            ("left = ", "s = Shape(na) like = Expand(one, s) left = "),
            ("a_ones", "like"),
            constants={"one": floats(1)},
        ),
        "sqeuclidean",
    ),
    "torch.cdist, stored points": (TORCH_STORED, "sqeuclidean"),
    "torch.cdist, stored transposed": (
        TORCH_STORED.but(("turned = Transpose(right)", ""), constants={"turned": STORED.T}),
        "sqeuclidean",
    ),
    "torch.cdist, scaled at export": (TORCH_SCALED, "sqeuclidean"),
}
GUARDS = {
    "features 1 and N": (BROADCAST.but(feeds={"a": random(5, 1)}), "sizes are 1 and 4"),
    "features N and 1": (BROADCAST.but(feeds={"b": random(7, 1)}), "sizes are 4 and 1"),
    "no features": (BROADCAST.but(feeds={"a": random(5, 0), "b": random(7, 0)}), "no features"),
    "another axis": (BROADCAST.but(constants={"last": ints(1)}), "has axes [1]"),
    "two axes": (BROADCAST.but(constants={"last": ints(1, 2)}), "has axes [1, 2]"),
    "all axes": (BROADCAST.but(("terms, last", "terms")), "has axes []"),
    "no axes": (
        BROADCAST.but(
            ("keepdims = 0", "keepdims = 0, noop_with_empty_axes = 1"), constants={"last": ints()}
        ),
        "has axes []",
    ),
    "overridable axes": (BROADCAST.but(feeds={"last": ints(0)}), "a feed can set them"),
    "keepdims": (BROADCAST.but(("<keepdims = 0>", "")), "keepdims=1"),
    "integers": (BROADCAST.as_type("int64"), "not int64"),
    "row by row": (
        BROADCAST.but(("b, first", "b, second"), feeds={"b": random(5, 4) + 1}),
        "and [5, 4] unsqueezed at [1]",
    ),
    "batches": (BROADCAST.but(feeds={"a": random(2, 5, 4), "b": random(2, 5, 4)}), "[2, 5, 4]"),
    "cubes": (BROADCAST.but(("Mul(d, d)", "Pow(d, two)"), constants={"two": floats(3)}), "is 3"),
    "exponent raises the rank": (
        BROADCAST.but(
            ("Mul(d, d)", "Pow(d, two)"), constants={"two": floats([[[[2]]]]), "last": ints(-1)}
        ),
        "rank",
    ),
    "terms are truncated": (
        BROADCAST.but(
            ("terms = Mul(d, d)", "s = Mul(d, d) terms = Cast <to = 7> (s)"), outputs={"y": "int64"}
        ),
        "casts float32 to int64",
    ),
    "difference is an output": (also_returning(BROADCAST, "d"), "also a graph output"),
    "powers without a root": (POWERS, "no root of order 3"),
    "powers with another root": (rooted(SCAN_POWERS, [0.3]), "has 0.333333333"),
    "Scan backwards": (SCAN.but(("body =", "scan_input_directions = [1], body =")), "directions"),
    "Scan writes backwards": (
        SCAN.but(("body =", "scan_output_directions = [1], body =")),
        "directions",
    ),
    "Scan over columns": (
        SCAN.but(("body =", "scan_input_axes = [1], body ="), constants={"b": random(4, 4)}),
        "scan_input_axes",
    ),
    "Scan's state changes": (SCAN.but(("Identity(queries)", "Neg(queries)")), "state changes"),
    "Scan's state is an output": (also_returning(SCAN, "state"), "also a graph output"),
    "Scan sums the queries": (SCAN.but(constants={"last": ints(0)}), "has axes [0]"),
    "Scan broadcasts": (SCAN.but(constants={"b": random(7, 1)}), "sizes are 1 and 4"),
    "wrong norms": (
        KMEANS.but(constants={"norms": NORMS * floats(1.0001)}),
        "not those of the centres",
    ),
    "norms by query": (
        KMEANS.but(feeds={"a": random(7, 4)}, constants={"norms": NORMS[:, None]}),
        "not one for each centre",
    ),
    "norms raise the rank": (KMEANS.but(constants={"norms": NORMS[None, None]}), "[1, 1, 7]"),
    "wrong alpha": (KMEANS.but(("-2.0", "-1.0")), "not those of the centres"),
    "wrong zero": (KMEANS.but(constants={"zero": floats([1])}), "has 0"),
    "overridable centres": (KMEANS.but(feeds={"centres": CENTRES + 1}), "a feed can set it"),
    "overridable norms": (KMEANS.but(feeds={"norms": NORMS + 1}), "a feed can set it"),
    "wrong scale": (TORCH_CDIST.but(constants={"scale": floats(2)}), "has -2"),
    "wrong folded scale": (TORCH_SCALED.but(constants={"scaled": random(5, 4)}), "not -2 times"),
    "wrong ones": (TORCH_CDIST.but(constants={"b_ones": random(7, 1)}), "column of ones"),
    "wrong stored ones": (TORCH_STORED.but(constants={"right": 2 * STORED}), "norms and ones"),
    "wrong stored norms": (
        TORCH_STORED.but(constants={"right": STORED + floats([0, 0, 0, 0, 0, 1])}),
        "not those of the centres",
    ),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling_fuses(name, place):
    snippet, metric = SPELLINGS[name]
    fused = assert_fuses(snippet, "CDist", place)
    assert set(operators(fused.model)) <= {"CDist", "Cast", "If"}
    assert f'"{metric}"' in str(fused.model.graph.node)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", GUARDS)
def test_guard_refuses(name, place):
    assert_refused(*GUARDS[name], place)


@pytest.mark.parametrize(
    ("declared", "in_a", "in_b"),
    [
        *(({"a": "M, N"}, size, 4) for size in (1, 4)),
        *(({"b": "K, ?"}, 4, size) for size in (1, 4)),
        *(({"a": "M, N"}, size, 1) for size in (0, 1, 4)),
        *(
            ({"a": "M, N", "b": "K, N"}, *sizes)
            for sizes in ((4, 4), (1, 4), (4, 1), (0, 0), (1, 0))
        ),
    ],
)
def test_open_feature_sizes_still_broadcast(declared, in_a, in_b):
    feeds = {"a": random(5, in_a), "b": random(7, in_b)}
    assert_fuses(BROADCAST.but(feeds=feeds, declared=declared), "CDist")


@pytest.mark.parametrize(
    ("nodes", "constant", "reasons"),
    [
        ("y = Pow(t, c)", 0.49999976, ["where a square root has 0.5"]),
        ("y = Pow(t, c)", [[[0.5]]], ["rank"]),
        ("y = Pow(t, c)", 2, []),
        ("y = Max(t, c)", 60, []),
        ("y = Max(t, c)", [[[0]]], []),
        ('y = Clip(t, "", c)', 0, []),
        ("u = Sqrt(t) y = Add(u, t)", 0, ["also read by"]),
    ],
)
def test_what_is_no_root_or_clamp_stays(nodes, constant, reasons):
    snippet = followed_by(BROADCAST, nodes, constants={"c": floats(constant)})
    fused = checked_fuse(snippet)
    assert operators(fused.model) == ["CDist", *operators(snippet.model())[5:]]
    misses = [row.reason for row in fused.report if not row.fused]
    assert all(part in miss for part, miss in zip(reasons, misses, strict=True))


def test_the_models_own_cast_keeps_its_place():
    snippet = followed_by(BROADCAST, "u = Cast <to = 10> (t) y = Sqrt(u)", outputs={"y": "float16"})
    assert operators(checked_fuse(snippet).model) == ["CDist", "Cast", "Sqrt"]


def test_a_shared_unsqueeze_stays_for_its_other_reader():
    fused = assert_fuses(also_returning(BROADCAST, "left"), "CDist")
    assert operators(fused.model) == ["Unsqueeze", "CDist"]


def test_a_plain_sum_of_squared_errors_is_no_near_miss():
    errors = BROADCAST.but(
        ("Unsqueeze(a, second)", "Relu(a)"),
        ("Unsqueeze(b, first)", "Neg(a)"),
        constants={"last": ints(1)},
    )
    assert not list(checked_fuse(errors).report)


def test_a_variance_is_no_near_miss():
    variance = BROADCAST.but(
        ("Unsqueeze(b, first)", "Relu(b)"),
        feeds={"a": random(5), "b": random(5, 4)},
        constants={"last": ints(1)},
    )
    assert not list(checked_fuse(variance).report)


@pytest.mark.parametrize("snippet", [KMEANS, TORCH_CDIST])
def test_a_product_still_rejects_a_single_feature(snippet):
    snippet = snippet.but(declared={"a": "5, N"})
    assert_fuses(snippet, "CDist")
    with pytest.raises(ValueError, match="feature"):
        ow.Session(snippet.model()).run(None, snippet.feeds | {"a": random(5, 1)})


def test_an_order_that_float32_would_round_is_refused():
    snippet = rooted(POWERS, 0).as_type("float64")
    constants = {"p": floats(1.7, "float64"), "root": floats(1 / 1.7, "float64")}
    assert_refused(snippet.but(constants=constants), "float32")


def test_bfloat16_goes_through_float32():
    snippet = BROADCAST.as_type(ml_dtypes.bfloat16)
    [y] = ow.Session(snippet.model()).run(None, snippet.feeds)
    exact = cdist(*(x.astype("float64") for x in snippet.feeds.values()), "sqeuclidean")
    assert y.dtype == ml_dtypes.bfloat16
    np.testing.assert_allclose(y.astype("float64"), exact, rtol=2**-8)
