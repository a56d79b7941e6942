"""The fusions that only a Session and ow.optimize apply."""

import numpy as np
import pytest
from support.contracts import BEST, normal
from support.fusion import PLACES, Snippet, assert_close, checked_fuse, floats, ints, random
from support.models import kernels_run, parse, stock_session
from support.snippets import GELU, SCAN, also_returning, followed_by

import opwright as ow

NEAREST = followed_by(
    SCAN,
    "d2 = Sqrt(t) y, indices = TopK <largest = 0> (d2, k)",
    constants={"k": ints(3)},
    outputs={"y": "float32", "indices": "int64"},
)
NEGATED = NEAREST.but(
    ("y, indices = TopK <largest = 0> (d2,", "n = Mul(sign, d2) y, indices = TopK(n,"),
    constants={"sign": floats([-1])},
)
LINEAR = Snippet(
    "product = MatMul(x, w) y = Add(product, bias)",
    {"x": random(3, 6)},
    {"w": random(6, 8), "bias": random(8)},
)
LINEAR_GELU = GELU.but(
    ("z = Add(x, bias)", "product = MatMul(x, w) z = Add(product, bias)"),
    feeds=LINEAR.feeds,
    constants=LINEAR.constants,
)
GEMM_GELU = LINEAR_GELU.but(
    ("product = MatMul(x, w) z = Add(product, bias)", "z = Gemm <alpha = 0.5> (x, w, bias)")
)
SPELLED_GELU = "Div, Erf, Add, Mul, Mul"
needs_vectors = pytest.mark.skipif(
    ow.cpu_info().isas[-1] == "scalar", reason="without vector kernels products go to ONNX Runtime"
)


def histories(snippet, place="graph"):
    """What each fused node stands for, once the answers have proved right."""
    checked_fuse(snippet, place)
    reasons = [row.reason.split(";")[0] for row in ow.Session(snippet.model(place)).explain()]
    return {reason.removeprefix("fuses ") for reason in reasons if reason.startswith("fuses ")}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("snippet", "ending"),
    [
        (NEAREST, "TopK"),
        (NEAREST.but(("largest = 0", "largest = 0, axis = 1"), constants={"k": ints(7)}), "TopK"),
        (NEAREST.but(feeds={"a": random(1, 4)}, declared={"a": "M, 4"}), "TopK"),
        (NEGATED, "Mul, TopK"),
        (NEGATED.but(("Mul(sign, d2)", "Neg(d2)")), "Neg, TopK"),
    ],
)
def test_selection_fuses(snippet, ending, place):
    assert histories(snippet, place) == {f"Scan, Transpose, Sqrt, {ending}"}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "snippet",
    [
        NEAREST.but(("largest = 0", "largest = 1")),
        NEAREST.but(("largest = 0", "largest = 0, axis = 0")),
        NEAREST.but(constants={"k": ints(0)}),
        NEAREST.but(feeds={"k": ints(2)}),
        also_returning(NEAREST, "d2"),
        NEGATED.but(constants={"sign": floats([-2])}),
        NEGATED.but(constants={"sign": floats([[[-1]]])}),
        NEGATED.but(("TopK(", "TopK <largest = 0> (")),
    ],
)
def test_other_selections_keep_their_topk(snippet, place):
    assert histories(snippet, place) == {"Scan, Transpose, Sqrt"}


def test_unsorted_selection_fuses():
    model = NEAREST.but(("largest = 0", "largest = 0, sorted = 0")).model()
    with kernels_run() as calls:
        results = ow.Session(model).run(None, NEAREST.feeds)
    assert [name.split(".")[0] for name in calls] == ["knn"]
    assert_close(results, stock_session(NEAREST.model()).run(None, NEAREST.feeds))


def test_ties_are_judged_after_the_root_and_go_to_the_lower_index():
    # The squares are 2**24 + 2 and 2**24, and both have the float32 root 4096.
    points = floats([[1, 1, 0, 4096], [4096, 0, 0, 0], [0, 0, 0, 4096], [0, 1, 0, 0]])
    snippet = NEAREST.but(feeds={"a": np.zeros((1, 4), "float32")}, constants={"b": points})
    distances, indices = ow.Session(snippet.model()).run(None, snippet.feeds)
    assert distances.tolist() == [[1, 4096, 4096]]
    assert indices.tolist() == [[3, 0, 1]]


def test_optimize_selects_in_stock_onnxruntime():
    model = ow.optimize(NEAREST.model())
    assert [node.op_type for node in model.graph.node] == ["NearestNeighbors"]
    expected = stock_session(NEAREST.model()).run(None, NEAREST.feeds)
    assert_close(stock_session(model, library=True).run(None, NEAREST.feeds), expected)


EPILOGUES = {
    "bias": (LINEAR, "MatMul, Add"),
    "bias first": (LINEAR.but(("product, bias", "bias, product")), "MatMul, Add"),
    "bias (1,N)": (LINEAR.but(constants={"bias": random(1, 8)}), "MatMul, Add"),
    "bias (1,1,N) at rank 3": (
        LINEAR.but(feeds={"x": random(2, 3, 6)}, constants={"bias": random(1, 1, 8)}),
        "MatMul, Add",
    ),
    "bias fed": (LINEAR.but(feeds={"bias": random(8) + 1}), "MatMul, Add"),
    "transposed weights": (
        LINEAR.but(
            ("product = ", "turned = Transpose(w) product = "),
            ("x, w", "x, turned"),
            constants={"w": random(8, 6)},
        ),
        "MatMul, Add",
    ),
    "a vector": (LINEAR.but(feeds={"x": random(6)}), "MatMul, Add"),
    "bias (1,1,N) at rank 2": (LINEAR.but(constants={"bias": random(1, 1, 8)}), None),
    "bias (1,N) at rank 1": (
        LINEAR.but(feeds={"x": random(6)}, constants={"bias": random(1, 8)}),
        None,
    ),
    "bias (M,1)": (LINEAR.but(constants={"bias": random(3, 1)}), None),
    "bias (M,N)": (LINEAR.but(constants={"bias": random(3, 8)}), None),
    "bias widens one column": (LINEAR.but(constants={"w": random(6, 1)}), None),
    "product is an output": (also_returning(LINEAR, "product"), None),
    "integers": (LINEAR.as_type("int64"), None),
    "GELU": (LINEAR_GELU, f"MatMul, Add, {SPELLED_GELU}"),
    "GELU, no bias": (
        LINEAR_GELU.but(("product = MatMul(x, w) z = Add(product, bias)", "z = MatMul(x, w)")),
        f"MatMul, {SPELLED_GELU}",
    ),
    "GELU, bias (1,N)": (
        LINEAR_GELU.but(constants={"bias": random(1, 8)}),
        f"MatMul, Add, {SPELLED_GELU}",
    ),
    "GELU twice": (followed_by(LINEAR_GELU, "y = Gelu(t)"), f"MatMul, Add, {SPELLED_GELU} | Gelu"),
    "GELU, then a bias": (
        followed_by(LINEAR_GELU, "y = Add(t, bias)"),
        f"MatMul, Add, {SPELLED_GELU}",
    ),
    "tanh GELU": (followed_by(LINEAR, 'y = Gelu <approximate = "tanh"> (t)'), "MatMul, Add, Gelu"),
    "wrong half": (LINEAR_GELU.but(constants={"half": floats(0.45)}), "MatMul, Add"),
    "half raises the rank": (LINEAR_GELU.but(constants={"half": floats([[[0.5]]])}), "MatMul, Add"),
    "sum is an output": (also_returning(LINEAR_GELU, "z"), f"MatMul, Add | {SPELLED_GELU}"),
    "Gemm": (GEMM_GELU, f"Gemm, {SPELLED_GELU}"),
    "Gemm, beta": (GEMM_GELU.but(("alpha", "beta")), f"Gemm, {SPELLED_GELU}"),
    "Gemm, full C": (GEMM_GELU.but(constants={"bias": random(3, 8)}), f"Gemm, {SPELLED_GELU}"),
    "Gemm, no C": (GEMM_GELU.but(("w, bias", "w")), f"Gemm, {SPELLED_GELU}"),
    "Gemm with an idle beta, then Add": (
        LINEAR_GELU.but(("MatMul(", "Gemm <beta = 3.0> (")),
        f"Gemm, Add, {SPELLED_GELU}",
    ),
    "Gemm with a C, then Add": (
        LINEAR_GELU.but(("MatMul(x, w)", "Gemm(x, w, bias)")),
        f"Add, {SPELLED_GELU}",
    ),
    "Gemm, wrong root": (GEMM_GELU.but(constants={"root_two": floats(1.3)}), None),
    "Gemm is an output": (also_returning(GEMM_GELU, "z"), SPELLED_GELU),
}


@needs_vectors
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogue(name, place):
    snippet, history = EPILOGUES[name]
    assert histories(snippet, place) == set(history.split(" | ") if history else ())


@pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
@pytest.mark.parametrize("shape", [(32, 32), (3, 32, 32)])
@pytest.mark.parametrize(
    "body",
    [
        "z = Mul(s, x) y = MatMul(z, w)",
        "p = MatMul(x, w) y = Div(p, s)",
        "z = Div(x, s) p = MatMul(z, w) y = Mul(p, s)",
        "z = Transpose<perm = SWAP>(x) y = MatMul(z, w)",
        "p = MatMul(x, w) y = Add(x, p)",
    ],
)
def test_what_onnxruntime_would_fuse_into_a_product_goes_into_ours(body, shape):
    x, w = normal("float32", shape, (32, 32))
    body = body.replace("SWAP", "[1, 0]" if len(shape) == 2 else "[0, 2, 1]")
    model = parse(f"g (float{list(shape)} x) => (float[] y) {{ {body} }}", w=w, s=np.float32(3))
    expected = stock_session(model, optimise=False).run(None, {"x": x})
    session = ow.Session(model)
    assert session.plan == "direct" and len(session.explain()) == 1
    for each in (session, stock_session(ow.expand(ow.optimize(model)))):
        np.testing.assert_allclose(each.run(None, {"x": x}), expected, atol=2e-5)


def test_a_tiny_factor_stays_before_the_product():
    model = parse(
        "g (float[1, 32] x) => (float[] y) { z = Mul(x, s) y = MatMul(z, w) }",
        w=np.full((32, 32), 2.0**60, "float32"),
        s=np.float32(2.0**-100),
    )
    assert (ow.Session(model).run(None, {"x": np.full((1, 32), 2.0**100, "f")})[0] == 2.0**65).all()


# Enough rows for several tiles, and columns for whole panels and a rest.
RESIDUAL = LINEAR.but(
    ("y = Add(product, bias)", "z = Add(product, bias) y = Add(r, z)"),
    feeds={"x": random(2, 31, 100), "r": random(2, 31, 136)},
    constants={"w": random(100, 136), "bias": random(136)},
)


@needs_vectors
@pytest.mark.parametrize("place", PLACES)
def test_a_residual_moves_into_the_product(place):
    assert histories(RESIDUAL, place) == {"MatMul, Add, Add"}


@pytest.mark.parametrize("precision", ["exact", "bf16", "int8"])
def test_moving_a_residual_changes_no_bit(precision):
    moved, apart = (
        ow.Session(RESIDUAL.model(), precision=precision, disable=names).run(None, RESIDUAL.feeds)
        for names in ([], ["product_residual"])
    )
    np.testing.assert_array_equal(moved, apart)


@needs_vectors
@pytest.mark.parametrize(
    "snippet",
    [
        RESIDUAL.but(feeds={"r": random(1, 31, 136)}),
        RESIDUAL.but(("Add(r, z)", "Add(z, z)")),
        also_returning(RESIDUAL, "z"),
    ],
)
def test_other_sums_stay_apart(snippet):
    assert histories(snippet) == {"MatMul, Add"}


def test_a_residual_may_broadcast_against_its_declaration():
    loose = RESIDUAL.but(declared={"x": "b, 31, 100", "r": "b, 31, 136"})
    checked_fuse(loose.but(feeds={"r": random(1, 31, 136)}))
