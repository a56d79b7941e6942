import pickle

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import exported
from support.contracts import BEST, ISAS, assert_meets_contract, normal
from support.layouts import LAYOUTS
from support.models import kernels_run, parse, stock_session

import opwright as ow

# The two negations change nothing, but need ONNX Runtime.
ENDINGS = {
    "direct": "y = com.microsoft.CDist(a, b)",
    "hosted": "d = com.microsoft.CDist(a, b) n = Neg(d) y = Neg(n)",
}


@pytest.fixture(params=ENDINGS)
def plan(request):
    return request.param


@pytest.fixture
def model(plan):
    return parse(f"g (float[m, 5] a, float[k, n] b) => (float[m, k] y) {{ {ENDINGS[plan]} }}")


@pytest.fixture
def feeds():
    return dict(zip("ab", (x + 1000 for x in normal("float32", (40, 5), (300, 5))), strict=True))


@pytest.mark.parametrize("isa", ISAS)
def test_explain_names_the_kernel_that_runs(model, plan, feeds, isa):
    session = ow.Session(model, isa=isa)
    with kernels_run() as calls:
        [result] = session.run(None, feeds)
    assert session.plan == plan
    assert_meets_contract("CDist", result, *feeds.values())
    [row] = session.explain().where(route="native")
    assert calls == {row.kernel: 1} == {f"cdist.f32.{isa.removesuffix('_bf16')}": 1}
    assert "origin" in row.reason


def test_city_labels_are_right_where_onnxruntime_is_wrong():
    name = "skl_knn_classifier_latlon_cdist_float32"
    feeds, path = exported.feeds_of(name), exported.path_of(name)
    with kernels_run() as calls:
        outputs = ow.Session(path).run(None, feeds)
    exported.assert_stored_outputs(name, outputs)
    assert list(calls) == [f"knn.f32.{BEST}"]
    with kernels_run() as calls:
        unfused = ow.Session(path, disable=["knn"]).run(None, feeds)
    exported.assert_stored_outputs(name, unfused)
    assert list(calls) == [f"cdist.f32.{BEST}"]


@pytest.mark.parametrize(
    "name", ["skl_knn_classifier_wine_cdist_float32", "skl_kmeans_digits_default_float64"]
)
def test_inputs_and_outputs_are_described_as_onnxruntime_does(name):
    ours, theirs = ow.Session(exported.path_of(name)), stock_session(exported.path_of(name))
    for listing in ("get_inputs", "get_outputs"):
        mine, stock = (
            [(a.name, a.type, a.shape) for a in getattr(s, listing)()] for s in (ours, theirs)
        )
        assert mine == stock


@pytest.mark.parametrize("layout", LAYOUTS)
def test_feeds_in_every_layout(model, feeds, layout):
    session = ow.Session(model)
    awkward = {name: LAYOUTS[layout](value) for name, value in feeds.items()}
    np.testing.assert_array_equal(session.run(None, awkward), session.run(None, feeds), strict=True)


def test_lists_take_the_inputs_type_unless_that_changes_them():
    session = ow.Session(
        parse("g (int32[n] i, float[n] x) => (int32[n] j, float[n] y) { j = Neg(i) y = Neg(x) }")
    )
    assert [r.tolist() for r in session.run(None, {"i": [1], "x": [2]})] == [[-1], [-2]]
    for lossy in (1.5, 2**40):
        with pytest.raises(TypeError, match="'i' holds numbers that are not int32"):
            session.run(None, {"i": [lossy], "x": [2]})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda f: {"a": f["a"]}, ValueError, r"missing inputs \['b'\]"),
        (lambda f: {**f, "c": f["a"]}, ValueError, r"unknown inputs \['c'\]"),
        (lambda f: {**f, "a": f["a"].astype("float64")}, TypeError, "'a' is float64.*float32"),
        (lambda f: {**f, "a": f["a"][0]}, ValueError, "'a' has rank 1"),
        (lambda f: {**f, "a": f["a"][:, :4]}, ValueError, "'a' has size 4 on axis 1"),
        (lambda f: {**f, "b": f["b"][:, :4]}, ValueError, "CDist node.*5.*4"),
        (lambda f: list(f.values()), TypeError, "feeds must map"),
    ],
)
def test_bad_feeds_name_the_cause(model, feeds, change, error, message):
    session = ow.Session(model)
    with pytest.raises(error, match=message):
        session.run(None, change(feeds))
    assert session.run(None, feeds)[0].shape == (40, 300)


def test_outputs_by_name():
    model = parse(
        "g (float[2, 3] x, float[3] b) => (float[2, 3] y, float[2, 2] d)"
        "{ y = com.microsoft.BiasGelu(x, b) t = com.microsoft.BiasGelu(y, b) "
        "d = com.microsoft.CDist(t, y) }"
    )
    x, b = normal("float32", (2, 3), (3,))
    session = ow.Session(model)
    d, y = session.run(["d", "y"], {"x": x, "b": b})
    assert session.plan == "direct"
    np.testing.assert_array_equal(y, ow.bias_gelu(x, b))
    np.testing.assert_array_equal(d, ow.cdist(ow.bias_gelu(y, b), y))
    assert len(session.run([], {"x": x, "b": b})) == 2
    with pytest.raises(ValueError, match=r"unknown outputs \['t'\]"):
        session.run(["t"], {"x": x, "b": b})


def test_results_survive_later_runs_and_the_session(model, feeds):
    session = ow.Session(model)
    view = session.run(None, feeds)[0][1:]
    kept = view.copy()
    for shift in range(1, 4):
        session.run(None, {**feeds, "a": feeds["a"] + shift})
    del session
    np.testing.assert_array_equal(view, kept)


def test_a_feed_overrides_an_initializer(plan):
    a, b, other = normal("float32", (2, 5), (3, 5), (3, 5))
    session = ow.Session(
        parse(f"g (float[2, 5] a, float[3, 5] b) => (float[2, 3] y) {{ {ENDINGS[plan]} }}", b=b)
    )
    assert [arg.name for arg in session.get_inputs()] == ["a"]
    assert_meets_contract("CDist", session.run(None, {"a": a})[0], a, b)
    assert_meets_contract("CDist", session.run(None, {"a": a, "b": other})[0], a, other)


def test_no_function_changes_its_argument():
    model = onnx.load(exported.path_of("torch_linear_gelu_3d_legacy_op17_float16"))
    before = model.SerializeToString()
    for function in (ow.Session, ow.optimize, ow.fuse, ow.expand):
        function(model)
        assert model.SerializeToString() == before


@pytest.mark.parametrize("points", [3, 100_000])
def test_a_pickled_session_needs_no_file(plan, points, tmp_path):
    a, b = normal("float32", (2, 5), (points, 5))
    path = tmp_path / "model.onnx"
    onnx.save(parse(f"g (float[m, 5] a) => (float[m, k] y) {{ {ENDINGS[plan]} }}", b=b), path)
    session = ow.Session(path, threads=1, isa="scalar")
    path.unlink()
    copy = pickle.loads(pickle.dumps(session))
    assert (copy.threads, copy.isa, copy.explain()) == (1, "scalar", session.explain())
    np.testing.assert_array_equal(copy.run(None, {"a": a}), session.run(None, {"a": a}))


def test_threads_and_tuning_reach_both_plans(model, feeds):
    threaded = ow.Session(model, threads=3, tuning={"parallel_threshold": 1}).run(None, feeds)
    np.testing.assert_array_equal(threaded, ow.Session(model, threads=1).run(None, feeds))


def test_disabling_our_cdist_warns_of_onnxruntimes(model, feeds):
    session = ow.Session(model, disable=["cdist"])
    with kernels_run() as calls:
        session.run(None, feeds)
    assert not calls
    with pytest.warns(UserWarning, match="far from the origin"):
        assert "'cdist' is disabled" in session.explain()[0].reason


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"disable": ["cdsit"]}, "cdsit.*add_gelu.*cdist"),
        ({"precision": "half"}, "half.*bf16"),
        ({"backend": "gpu"}, "gpu.*portable"),
        ({"threads": -1}, "threads"),
    ],
)
def test_bad_options_list_the_known_ones(model, keywords, message):
    with pytest.raises(ValueError, match=message):
        ow.Session(model, **keywords)


def test_feeds_that_onnxruntime_takes():
    model = parse(
        """g (int64 rate, bfloat16[2] h, float[2] w) => (int64[] rank, float[2] y) {
            s = Shape(rate) rank = Shape(s) f = Cast<to = 1>(h) y = Mul(f, w)
        }""",
        w=np.float32([2, 3]),
    )
    bits = np.array([1, 2], "bfloat16").view("uint16")
    half = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    session = ow.Session(model)
    for rate, rank in ((np.array(16000), 0), (np.array([16000]), 1), ([16000], 1), (16000, 0)):
        results = session.run(None, {"rate": rate, "h": half, "w": None})
        assert [result.tolist() for result in results] == [[rank], [2, 6]]
    with pytest.raises(TypeError, match="'h' is None"):
        session.run(None, {"rate": 1, "h": None})


def test_a_session_that_the_first_release_pickled():
    name = "skl_knn_classifier_wine_cdist_float32"
    session = pickle.loads(
        (exported.FOLDER.parent / "saved" / f"{name}.session.pickle").read_bytes()
    )
    with kernels_run() as calls:
        exported.assert_stored_outputs(name, session.run(None, exported.feeds_of(name)))
    assert (session.threads, list(calls)) == (1, [f"cdist.f32.{BEST}"])


@pytest.mark.parametrize(
    "reading",
    [
        "f = Cast<to = 1>(h)",
        "n = Neg(h) m = Neg(n) f = Cast<to = 1>(m)",
        "d = Cast<to = 11>(h) f = Cast<to = 1>(d)",
        "g = Cast<to = 1>(h) s = Shape(h) f = Reshape(g, s)",
        """t = Constant<value = bool {1}>() f = If(t) <
            then_branch = a () => (float[m, 5] u) { u = Cast<to = 1>(h) },
            else_branch = b () => (float[m, 5] v) { v = Neg(b) }>""",
    ],
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bfloat16_inputs_of_a_hosted_graph(reading, layout):
    model = parse(
        f"""g (bfloat16[m, 5] h, float[m, 5] b) => (float[m, m] y, float[m, 5] f, bfloat16[m, 5] e)
        {{ {reading} d2 = com.microsoft.CDist(f, b) y = Neg(d2) e = Identity(h) }}"""
    )
    h, b = np.arange(15).reshape(3, 5).astype("bfloat16"), np.zeros((3, 5), "float32")
    session = ow.Session(model)
    assert session.plan == "hosted"
    assert session.get_inputs()[0].type == "tensor(bfloat16)"
    feeds = {"h": LAYOUTS[layout](h), "b": b}
    y, f, e = session.run(None, feeds)
    assert y[:, 0].tolist() == [-30, -255, -730]
    assert (f.dtype, e.dtype) == ("float32", "bfloat16")
    assert f.tolist() == e.tolist() == h.tolist()
    assert session.run(["e"], feeds)[0].tolist() == h.tolist()
