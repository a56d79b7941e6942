"""ONNX Runtime sees a run of our nodes as one, and nothing else changes."""

import json
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnx_ir
import onnxruntime as ort
import pytest
from support.contracts import BEST, normal
from support.models import kernels_run, parse, stock_session

import opwright as ow
from opwright.runtime import hosted

pytestmark = pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
X, W = normal("float32", (5, 32), (32, 32))
W /= 6


def chain(count, outputs="float[n, 32] y", ending="y = Abs(last)", dtype="float32"):
    """p0 is the input's size, and each further one a product."""
    products = " ".join(f"p{i + 1} = MatMul(p{i}, w)" for i in range(count))
    body = f"p0 = Abs(x) {products} {ending.replace('last', f'p{count}')}"
    graph = f"g (float[n, 32] x) => ({outputs}) {{ {body} }}"
    if dtype == "float16":
        graph = graph.replace("float[", "float16[")
    return parse(graph, w=W.astype(dtype))


def after(count, x=X):
    return np.abs(x).astype("float64") @ np.linalg.matrix_power(W.astype("float64"), count)


def assert_close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=0, atol=2e-5)
    assert result.shape == expected.shape


@pytest.fixture
def seen(monkeypatch):
    """Counts the operators of ours that ONNX Runtime is given."""
    counts, open_session = Counter(), hosted.open_session

    def watching(model, *arguments, **keywords):
        data = model.read_bytes() if isinstance(model, Path) else model
        nodes = onnx_ir.from_proto(onnx.load_from_string(data)).graph.all_nodes()
        counts.update(node.op_type for node in nodes if node.domain)
        return open_session(model, *arguments, **keywords)

    monkeypatch.setattr(hosted, "open_session", watching)
    return counts


@pytest.mark.parametrize("opener", [ow.Session, ow.InferenceSession])
@pytest.mark.parametrize(
    ("count", "bundles", "single"), [(1, 0, 1), (2, 1, 0), (8, 1, 0), (9, 1, 1), (18, 3, 0)]
)
def test_a_run_is_cut_into_bundles_between_which_it_can_be_stopped(
    seen, opener, count, bundles, single
):
    session = opener(chain(count).SerializeToString())
    assert seen == Counter(Bundle=bundles, PackedMatMul=single)
    for x in (X, X[:0], X[:1], np.tile(X, (400, 1))):
        with kernels_run() as calls:
            (y,) = session.run(None, {"x": x})
        assert_close(y, np.abs(after(count, x)))
        assert sum(calls.values()) == count


def test_terminate_stops_a_run_between_two_bundles():
    count, options = 800, ort.RunOptions()
    session, before = ow.Session(chain(count), threads=1), ow.kernel_usage()

    def stop_once_begun():
        while ow.kernel_usage() == before:
            time.sleep(0.001)
        options.terminate = True

    threading.Thread(target=stop_once_begun, daemon=True).start()
    with kernels_run() as calls, pytest.raises(ValueError, match="terminate flag"):
        session.run(None, {"x": np.zeros((400_000, 32), "float32")}, options)
    assert sum(calls.values()) in range(8, count, 8)


def test_values_from_inside_a_bundle_reach_all_their_readers(seen):
    ending = """
        total = ReduceSum<keepdims = 0>(p0)
        some = Cast<to = 9>(total)
        y = If(some) <
            then_branch = a () => (float[n, 32] t) { t = Sub(p3, last) },
            else_branch = b () => (float[n, 32] e) { e = Neg(p3) }>
    """
    session = ow.Session(chain(6, "float[n, 32] y, float[n, 32] p1, float[n, 32] p5", ending))
    assert seen == {"Bundle": 1}
    expected = after(3) - after(6), after(1), after(5)
    for result, truth in zip(session.run(None, {"x": X}), expected, strict=True):
        assert_close(result, truth)
    assert_close(session.run(["p5"], {"x": X})[0], after(5))


def test_the_nodes_of_branches_and_loops_are_bundled_too(seen):
    ending = """
        total = ReduceSum<keepdims = 0>(p0) some = Cast<to = 9>(total)
        y = If(some) <
            then_branch = a () => (float[n, 32] t) { s = MatMul(p1, w) t = MatMul(s, w) },
            else_branch = b () => (float[n, 32] e) { e = Neg(last) }>
        thrice = Constant<value = int64 {3}>()
        z = Loop(thrice, , last) <
            body = c (int64 i, bool go, float[n, 32] h) => (bool on, float[n, 32] k) {
            on = Identity(go) j = MatMul(h, w) k = MatMul(j, w) }>
    """
    session = ow.Session(chain(2, "float[n, 32] y, float[n, 32] z", ending))
    assert seen == {"Bundle": 3}
    for result, count in zip(session.run(None, {"x": X}), (3, 8), strict=True):
        assert_close(result, after(count))


def test_a_profile_still_times_each_node(tmp_path):
    def configure(options):
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")

    profiled = ow.Session(chain(4), configure=configure)
    (y,) = profiled.run(None, {"x": X})
    events = json.loads(Path(profiled.end_profiling()).read_text())
    timed = [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]
    assert timed.count("PackedMatMul") == 4
    assert (y == ow.Session(chain(4)).run(None, {"x": X})[0]).all()


def test_nodes_stay_apart_where_they_may_run_side_by_side(seen):
    parallel = ort.ExecutionMode.ORT_PARALLEL
    ow.Session(chain(4), configure=lambda options: setattr(options, "execution_mode", parallel))
    assert seen == {"PackedMatMul": 4}


def test_float16_nodes_run_in_float16():
    session = ow.Session(chain(3, dtype="float16"))
    with kernels_run() as calls:
        session.run(None, {"x": X.astype("float16")})
    assert calls == {f"gemm.f16.{BEST}": 3}


def test_an_error_names_its_node_and_leaves_the_session_whole(seen):
    graph = """g (float[n, 32] x, float[k, m] b) => (float[n, k] y) {
        p = MatMul(x, w) q = MatMul(p, w)
        [culprit] r = com.microsoft.CDist<metric = "euclidean">(q, b) y = Abs(r) }"""
    session = ow.Session(parse(graph, w=W))
    assert seen == {"Bundle": 1}
    with pytest.raises(ValueError, match=r"culprit.*32.*31"):
        session.run(None, {"x": X, "b": W[:, 1:]})
    (y,) = session.run(None, {"x": np.abs(X), "b": W})
    assert_close(y, np.linalg.norm(after(2)[:, None] - W, axis=-1))


@pytest.mark.parametrize("attribute", ["", "<prepared = 7>"])
def test_a_bundle_in_a_file_is_refused(attribute):
    model = parse(f"g (float[2] x) => (float[2] y) {{ y = ai.opwright.Bundle{attribute}(x) }}")
    with pytest.raises(Exception, match="not in this process"):
        stock_session(model, library=True)


def test_a_result_that_is_declared_too_narrow_is_not_written():
    body = "a = Abs(x) b = ai.opwright.PackedMatMul(a, w) y = ai.opwright.PackedMatMul(b, w)"
    model = parse(f"g (float[n, 32] x) => (int8[n, 32] y) {{ {body} }}", w=W)
    model.opset_import.add(domain="ai.opwright", version=1)
    with pytest.raises(ValueError, match="makes float32, but the model declares another type"):
        ow.Session(model).run(None, {"x": X})


@pytest.mark.parametrize("later", ["n", "p1"])
def test_a_norm_overwrites_its_input_only_if_nothing_else_needs_that(seen, later):
    ending = f"n = LayerNormalization(p1, s) m = MatMul({later}, w) t = Add(m, n) y = Abs(t)"
    model = chain(1, ending=ending)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(32, 2, "float32"), "s"))
    centred = after(1) - after(1).mean(1, keepdims=True)
    n = 2 * centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5)
    expected = np.abs({"n": n, "p1": after(1)}[later] @ W + n)
    assert_close(ow.Session(model).run(None, {"x": X})[0], expected)
    assert seen == {"Bundle": 1}
