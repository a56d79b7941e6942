import numpy as np
import pytest
from support.contracts import BEST, assert_meets_contract, normal
from support.fusion import ints, operators
from support.models import kernels_run, parse, stock_session

import opwright as ow
from opwright.graph.optimize import lower_for_saving

X, W, V = normal("float32", (2, 3, 64), (64, 64), (64, 64))
vectorised = pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")


def model_of(body, **constants):
    return parse(f"g (float[b, l, 64] x) => (float[] y) {{ {body} }}", 21, **constants)


def remaining(model):
    """The operators that are left, once they have given the model's own answer."""
    saved = ow.optimize(model)
    expected = stock_session(model, optimise=False).run(None, {"x": X})[0]
    for session in (ow.Session(model), stock_session(saved, library=True)):
        atol = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(session.run(None, {"x": X})[0], expected, atol=atol, strict=True)
    return operators(saved)


@pytest.mark.parametrize(
    ("idle", "constants"),
    [
        ("Identity(a)", {}),
        ("Cast<to = 1>(a)", {}),
        ("CastLike(a, x)", {}),
        ("Dropout(a)", {}),
        ("Mul(one, a)", {"one": np.ones(64, "f")}),
        ("Sub(a, zero)", {"zero": np.float32(0)}),
        ("Expand(a, s)", {"s": ints(1, 1, 64)}),
        ("Reshape(a, s)", {"s": ints(0, 0, -1)}),
        ("Slice(a, s, e)", {"s": ints(0), "e": ints(2**62)}),
        ("Pad(a, p)", {"p": ints(0, 0, 0, 0, 0, 0)}),
        ("Transpose<perm = [0, 1, 2]>(a)", {}),
    ],
)
def test_a_no_op_hides_no_pattern(idle, constants):
    model = model_of(f"a = Add(x, bias) i = {idle} y = Gelu(i)", bias=W[0], **constants)
    assert remaining(model) == operators(ow.fuse(model).model) == ["BiasGelu"]
    assert idle.partition("(")[0].partition("<")[0] in ow.Session(model).explain().notes[-1]


@pytest.mark.parametrize(
    ("busy", "constants"),
    [
        ("Mul(a, one)", {"one": np.ones((1, 1, 1, 1), "f")}),
        ("Sub(zero, a)", {"zero": np.float32(0)}),
        ("Expand(a, s)", {"s": ints(2, 1, 1, 1)}),
        (
            "Slice(a, s, e, axis, back)",
            {"s": ints(-1), "e": ints(-(2**62)), "axis": ints(2), "back": ints(-1)},
        ),
    ],
)
def test_near_no_ops_stay(busy, constants):
    assert len(remaining(model_of(f"a = Neg(x) y = {busy}", **constants))) == 2


def test_heads_are_split_and_turned_by_two_nodes():
    model = model_of(
        """b = Shape<end = 2>(x) t = Concat<axis = 0>(b, heads) h = Reshape(x, t)
        k = Transpose<perm = [0, 2, 1, 3]>(h) turned = Transpose<perm = [0, 1, 3, 2]>(k)
        u = Unsqueeze(turned, first) y = Squeeze(u, first)""",
        heads=ints(4, 16),
        first=ints(0),
    )
    assert remaining(model) == ["Reshape", "Transpose"]
    empty = ow.Session(ow.optimize(model)).run(None, {"x": X[:0]})[0]
    assert empty.shape == (0, 4, 16, 3)


def test_a_scale_that_is_computed_from_a_shape_becomes_a_constant():
    model = model_of("s = Shape<start = -1>(x) f = Cast<to = 1>(s) r = Sqrt(f) y = Div(x, r)")
    assert remaining(model) == ["Div"]


@vectorised
@pytest.mark.parametrize("weights", ["MatMul(w, v)", "Add(w, v)", "Transpose(w)", "Mul(w, two)"])
def test_computed_weights_are_folded_and_packed(weights):
    model = model_of(f"[made] u = {weights} [used] y = MatMul(x, u)", w=W, v=V, two=np.float32(2))
    assert remaining(model) == ["PackedMatMul"]
    session = ow.Session(model)
    with kernels_run() as calls:
        session.run(None, {"x": X})
    assert session.plan == "direct" and sum(calls.values()) == 1
    assert [row.node for row in session.explain()] == ["made", "used"]["Transpose" in weights :]


@pytest.mark.parametrize(
    "weights",
    [
        "MatMul(tall, wide)",
        "Expand(tall_one, size)",
        "Cast<to = 1>(half)",
        "DequantizeLinear(codes, scale)",
    ],
)
def test_weights_that_the_file_keeps_small_stay_small_and_with_onnxruntime(weights):
    tall, wide, big = normal("float32", (64, 2), (2, 512), (64, 512))
    known = {"tall": tall, "wide": wide, "tall_one": tall[:, :1], "size": ints(64, 512)}
    known |= {"half": big.astype("f2"), "codes": big.astype("i1"), "scale": np.float32(2)}
    used = weights.partition("(")[2].strip(")").split(", ")
    model = model_of(f"u = {weights} y = MatMul(x, u)", **{name: known[name] for name in used})
    assert ow.optimize(model).ByteSize() < model.ByteSize() + 500
    assert not ow.Session(model).explain().where(route="native")


def test_one_weight_does_not_fold_into_many():
    [w] = normal("float32", (64, 128))
    body = " ".join(f"u{i} = Mul(w, s{i}) p{i} = MatMul(x, u{i})" for i in range(8))
    scales = {f"s{i}": np.float32(i + 2) for i in range(8)}
    model = model_of(f"{body} y = Sum({', '.join(f'p{i}' for i in range(8))})", w=w, **scales)
    remaining(model)
    assert ow.optimize(model).ByteSize() < 2.1 * model.ByteSize()


def test_our_own_operator_on_constants_runs_once():
    far = W + 1000
    model = model_of("d = com.microsoft.CDist(w, w) y = MatMul(x, d)", w=far)
    session = ow.Session(model)
    with kernels_run() as calls:
        [result] = session.run(None, {"x": X})
    assert not any(name.startswith("cdist") for name in calls)
    assert_meets_contract("MatMul", result, X, ow.cdist(far, far))


def test_random_numbers_and_defaults_are_not_folded():
    model = parse(
        """g (float[1, 64] x, float[64, 64] w) => (float[] y, float[] z) {
            r = RandomUniformLike(v) y = MatMul(x, r) t = Transpose(w) z = MatMul(x, t)
        }""",
        w=W,
        v=V,
    )
    session, x = ow.Session(model), X[0, :1]
    first, second = session.run(None, {"x": x}), session.run(None, {"x": x, "w": V})
    assert not np.array_equal(first[0], second[0])
    assert_meets_contract("MatMul", second[1], x, V.T)


def test_a_users_backend_still_sees_its_nodes():
    with ow.register_backend("twice", "Identity", ["float32"], lambda x: 2 * x):
        session = ow.Session(model_of("i = Identity(x) y = Neg(i)"))
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], -2 * X)


def test_fuse_keeps_the_weights_that_someone_may_differentiate_by():
    model = model_of(
        "t = Transpose(w) p = MatMul(x, t) a = Add(p, bias) y = Gelu(a)", w=W, bias=V[0]
    )
    assert [output.name for output in ow.gradient(ow.fuse(model).model, "w").graph.output] == [
        "grad_w"
    ]


def test_each_value_keeps_its_link_to_the_users_name():
    model = parse(
        """g (float16[2, 64] x) => (float16[] y) {
            n = Neg(x) same = Identity(n) t = Transpose(w) sum = Add(same, bias) act = Gelu(sum)
            up = Unsqueeze(act, first) down = Reshape(up, shape) y = Mul(down, t)
        }""",
        w=W[:, :1].astype("f2"),
        bias=V[0].astype("f2"),
        first=ints(0),
        shape=ints(2, 1, 64),
    )
    lowered = lower_for_saving(model)
    assert lowered.value_of("same") is lowered.value_of("n")
    assert lowered.value_of("sum") is lowered.value_of("up") is None
    makers = {name: lowered.value_of(name).producer().op_type for name in ("n", "act", "down", "y")}
    assert makers == {"n": "Neg", "act": "BiasGelu", "down": "Reshape", "y": "Mul"}
    np.testing.assert_array_equal(
        lowered.value_of("t").const_value.numpy(), W[:, :1].T.astype("f2")
    )
