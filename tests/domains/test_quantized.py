"""Files that are already quantised keep their own arithmetic, on every path."""

import numpy as np
import pytest
from support import transformers
from support.contracts import BEST, ISAS
from support.fusion import PLACES, Snippet, floats, ints, random
from support.lowering import assert_left, families, needs_vectors, runs_on
from support.models import kernels_run, stock_session
from support.snippets import also_returning

import opwright as ow
from opwright import _core

pytestmark = needs_vectors
DOTS = ["avx512_vnni", "avx_vnni", "neon_dot", "amx"]
every_path = pytest.mark.parametrize(
    "path",
    [{"isa": isa, "disable": off} for isa in ISAS[1:] for off in ([], DOTS)],
    ids=lambda path: path["isa"] + " plain" * bool(path["disable"]),
)


def codes(dtype, *shape, reach=128):
    centre = 128 * (dtype == "uint8")
    return (
        np.random.default_rng(shape).integers(centre - reach, centre + reach, shape).astype(dtype)
    )


def integer(a, b, **zeros):
    nodes = f"y = MatMulInteger({', '.join(['a', 'b', *zeros])})"
    return Snippet(nodes, {"a": a}, {"b": b, **zeros}, {"y": "int32"})


@every_path
@pytest.mark.parametrize("a_type", ["uint8", "int8"])
@pytest.mark.parametrize("b_type", ["uint8", "int8"])
@pytest.mark.parametrize("zeros", [(), (37,)], ids=["per tensor", "per column"])
def test_sums_are_exact(path, a_type, b_type, zeros):
    a, b, az, bz = (
        codes(a_type, 2, 9, 131),
        codes(b_type, 131, 37),
        codes(a_type),
        codes(b_type, *zeros),
    )
    with kernels_run() as calls:
        [y] = ow.Session(integer(a, b, az=az, bz=bz).model(), **path).run(None, {"a": a})
    assert calls == {f"gemm.i8.{path['isa'].removesuffix('_bf16')}": 1}
    np.testing.assert_array_equal(y, (a.astype("int64") - az) @ (b.astype("int64") - bz))


@every_path
@pytest.mark.parametrize("weight", [127, -128])
@pytest.mark.parametrize("share", [1, 2000], ids=["all large", "few large"])
def test_nothing_saturates_up_to_the_limit(path, weight, share):
    depth = 65793
    a, b = np.full((3, depth), 255, "uint8"), np.zeros((depth, 5), "int8")
    b[::share] = b[1::share] = weight
    [y] = ow.Session(integer(a, b).model(), **path).run(None, {"a": a})
    assert (y == 255 * b[:, 0].sum(dtype="int64")).all()


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (integer(codes("uint8", 1, 65794), codes("int8", 65794, 2, reach=2)), "beyond 65793"),
        (integer(codes("uint8", 1, 33026), codes("uint8", 33026, 2)), "beyond 33025"),
        (integer(codes("uint8", 2, 3, 4), codes("uint8", 2, 4, 5)), "not a constant matrix"),
    ],
)
def test_other_forms_stay_with_onnxruntime(snippet, reason):
    assert_left(snippet, reason)


# Seven bits, or ONNX Runtime's own sums would saturate without VNNI.
WEIGHTS = {
    "b": codes("int8", 40, 33, reach=60),
    "bz": codes("int8", 33, reach=3),
    "bs": random(33) / 99,
    "bias": random(33),
}
SPELLED = Snippet(
    """a, sa, az = DynamicQuantizeLinear(x) i = MatMulInteger(a, b, az, bz) f = Cast<to = 1>(i)
    s = Mul(sa, bs) p = Mul(f, s) y = Add(bias, p)""",
    {"x": random(2, 5, 40)},
    WEIGHTS,
    declared={"x": "batch, length, 40"},
)
FORMS = {
    "spelled out": SPELLED,
    "per tensor": SPELLED.but(constants={"bz": np.int8(2), "bs": floats(0.01)}),
    "unsigned": SPELLED.but(constants={"b": codes("uint8", 40, 33), "bz": codes("uint8", 33)}),
    "no zero point": SPELLED.but((", bz)", ")"), ("sa, bs", "bs, sa"), ("f, s", "s, f")),
    "a vector": SPELLED.but(feeds={"x": random(40)}, declared={}),
    "all zero": SPELLED.but(feeds={"x": 0 * random(2, 5, 40)}),
    "all positive": SPELLED.but(feeds={"x": 5 + np.abs(random(2, 5, 40))}),
    "ties": SPELLED.but(feeds={"x": floats(np.resize([255, 0.5, 1.5, 2.5, 126.5], (2, 5, 40)))}),
    "gelu": SPELLED.but(("y = Add(bias, p)", "z = Add(bias, p) y = Gelu(z)")),
    "relu": SPELLED.but(("y = Add(bias, p)", "z = Add(bias, p) y = Relu(z)")),
    "dynamic": SPELLED.but(
        (SPELLED.nodes, "y = com.microsoft.DynamicQuantizeMatMul(x, b, bs, bz, bias)")
    ),
    "to float": SPELLED.but(
        (
            SPELLED.nodes,
            "a, sa, az = DynamicQuantizeLinear(x) "
            "y = com.microsoft.MatMulIntegerToFloat(a, b, sa, bs, az, bz, bias)",
        )
    ),
    "codes that are fed": SPELLED.but(
        ("a, sa, az = DynamicQuantizeLinear(x) ", ""),
        feeds={"a": codes("uint8", 3, 40), "sa": floats(0.1), "az": np.array(7, "uint8")},
    ),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_one_node(name, place):
    assert runs_on(FORMS[name], place) == {"gemm": 1, **({"If": 1} if place == "subgraph" else {})}


@every_path
def test_the_result_has_the_very_bits_that_the_file_says(path):
    [expected] = stock_session(SPELLED.model(), optimise=False).run(None, SPELLED.feeds)
    [result] = ow.Session(SPELLED.model(), **path).run(None, SPELLED.feeds)
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("snippet", "left"),
    [
        (SPELLED.but(outputs={"y": "float32", "a": "uint8"}), "DynamicQuantizeLinear"),
        (also_returning(SPELLED, "f"), "Cast"),
        (SPELLED.but(constants={"bs": random(5, 1)}), "Cast"),
        (SPELLED.but(constants={"bs": random(1, 1, 1, 33)}), "Cast"),
        (SPELLED.but(constants={"bias": random(5, 1)}), "Add"),
        (SPELLED.but(("(a, b, az,", '(a, b, "",')), "DynamicQuantizeLinear"),
    ],
)
def test_what_does_not_fit_stays_beside_it(snippet, left):
    counts = runs_on(snippet)
    assert counts["gemm"] == 1 and left in counts


def test_a_product_of_constants_is_not_computed_on_every_run():
    snippet = SPELLED.but(
        ("Linear(x)", "Linear(table)"),
        ("Add(bias,", "Add(x,"),
        constants={"table": random(500, 40)},
        feeds={"x": random(500, 33)},
        declared={},
    )
    assert "gemm" not in runs_on(snippet)


def test_the_node_before_finds_the_range():
    chain = Snippet(
        """n = LayerNormalization(x, scale) p = com.microsoft.DynamicQuantizeMatMul(n, b, bs)
        r = Reshape(p, rows) y = com.microsoft.DynamicQuantizeMatMul(r, back, one)""",
        {"x": random(2, 5, 40)},
        WEIGHTS
        | {"scale": random(40), "rows": ints(10, 33), "back": WEIGHTS["b"].T, "one": floats(1)},
    )
    assert runs_on(chain) == {"layer_norm": 1, "gemm": 2, "Reshape": 1}
    for model in (ow.optimize(chain.model()), ow.optimize(ow.optimize(chain.model()))):
        products = [node for node in model.graph.node if node.op_type == "QuantizedMatMul"]
        assert [node.input[-1].endswith("/range") for node in products] == [True, True]


def test_attention_finds_the_range_that_the_product_after_it_would():
    snippet = Snippet(
        """a = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x)
        y = com.microsoft.DynamicQuantizeMatMul(a, b, bs)""",
        {"x": random(2, 37, 40)},
        WEIGHTS,
    )
    model = ow.optimize(snippet.model())
    [product] = (node for node in model.graph.node if node.op_type == "QuantizedMatMul")
    linked = stock_session(model, library=True).run(None, snippet.feeds)
    assert product.input.pop().endswith("/range")
    np.testing.assert_array_equal(
        linked, stock_session(model, library=True).run(None, snippet.feeds)
    )


@pytest.mark.parametrize("name", [name for name in transformers.NAMES if "int8" in name])
def test_every_product_of_a_quantised_transformer_is_ours(name):
    session = ow.Session(transformers.path_of(name))
    with kernels_run() as calls:
        session.run(None, transformers.feeds_of(name))
    assert calls[f"gemm.i8.{BEST}"] == 8  # q, k and v are one
    assert not families(session).keys() & {"DynamicQuantizeLinear", "MatMulInteger", "QAttention"}


def test_padding_is_skipped_only_on_request_or_with_ranges_by_row():
    path = transformers.path_of(name := "bert_first_eager_legacy_op17_int8")
    assert "count towards the ranges" in ow.Session(path).explain().notes[-1]
    for options in ({"padding": "skip"}, {"precision": "int8"}):
        session = ow.Session(path, **options)
        assert "are skipped" in session.explain().notes[-1]
        result = session.run(None, transformers.feeds_of(name))[0]
        expected = transformers.output_of(name)  # which has other ranges, and so other roundings
        assert np.linalg.norm(result - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("isa", ISAS)
def test_values_beyond_a_given_range_take_the_nearest_code(isa):
    values = [0.5, 1.5, -2.5, 155, 156, -100, -101, 4e4, -4e4, 3e9, -3e9, np.inf, -np.inf, np.nan]
    kept = [0, 2, -2, 155, 155, -100, -100, 155, -100, 155, -100, 155, -100, -100]
    a, b = np.float32([values * 5]), np.eye(70, dtype="int8")
    b[0, 0] = 2  # with a zero point, the sum of the row's codes counts too
    inputs = (a, b, None, np.int8([1]), None, np.float32([1]), None, None, np.float32([100, 155]))
    y = _core.Node("QuantizedMatMul", {"isa": isa}).run(inputs, outputs=1)
    assert y[0].tolist() == (np.array(kept * 5) @ (b - 1)).tolist()
