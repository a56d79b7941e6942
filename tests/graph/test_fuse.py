import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from support import exported
from support.fusion import Snippet, assert_close, checked_fuse, floats, operators, random
from support.models import parse, stock_session
from support.snippets import BROADCAST, GELU, SCAN, followed_by

import opwright as ow
from opwright.graph.fuse import apply_fusions, enabled_fusions
from opwright.graph.load import load
from opwright.graph.shapes import infer

EUCLIDEAN = followed_by(SCAN, "y = Sqrt(t)")


def test_one_row_tells_a_match_in_graph_order():
    [row] = ow.fuse(EUCLIDEAN.model()).report
    assert (row.fusion, row.fused) == ("scan_distance", True)
    assert row.reason == "Scan, Transpose, Sqrt became CDist"
    [row] = ow.fuse(GELU.but(("m, half", "half, m"), ("z, p", "p, z")).model()).report
    assert row.reason == "Add, Div, Erf, Add, Mul, Mul became BiasGelu"


def test_report_escapes_node_names():
    model = GELU.model()
    model.graph.node[-1].name = "<b>last</b>"
    fused = ow.fuse(model)
    assert "<b>last</b>" in repr(fused)
    assert "&lt;b&gt;last" in fused._repr_html_()


def test_a_model_without_patterns_stays_as_it_is():
    model = parse("g (float[N, 3] x) => (float[?, ?] y) { t = Add(x, c) y = Relu(t) }", c=random(3))
    fused = ow.fuse(model)
    onnx.checker.check_model(fused.model, full_check=True)
    assert not list(fused.report)
    assert operators(fused.model) == ["Add", "Relu"]
    for part in ("input", "output", "initializer"):
        assert list(getattr(fused.model.graph, part)) == list(getattr(model.graph, part))


def test_fusing_twice_finds_nothing_more():
    once = ow.fuse(EUCLIDEAN.model()).model
    again = ow.fuse(once)
    assert not list(again.report)
    assert list(again.model.graph.node) == list(once.graph.node)


def test_only_the_constants_that_fusing_left_unread_go():
    snippet = followed_by(GELU, "y = Add(t, half)")
    kept = {tensor.name for tensor in checked_fuse(snippet).model.graph.initializer}
    assert kept == {"bias", "half"}


def test_a_result_that_is_returned_twice():
    model = GELU.model()
    model.graph.output.append(model.graph.output[0])
    fused = ow.fuse(model).model
    assert operators(fused) == ["BiasGelu"]
    assert [value.name for value in fused.graph.output] == ["y", "y"]


def test_disable_and_unknown_names():
    assert operators(ow.fuse(EUCLIDEAN.model(), disable=["distance_root"]).model) == [
        "CDist",
        "Sqrt",
    ]
    with pytest.raises(ValueError, match="scan_distance"):
        ow.fuse(SCAN.model(), disable=["scan"])
    with pytest.raises(ValueError, match="opwright, onnxruntime"):
        ow.fuse(SCAN.model(), target="ort")


def test_a_session_never_fuses_onto_onnxruntimes_cdist():
    routes = ow.Session(SCAN.model(), disable=["cdist"]).explain()
    assert "Scan" in [route.op_type for route in routes]


def test_the_onnxruntime_target_warns_of_its_cdist():
    with pytest.warns(UserWarning, match="loses accuracy far from the origin"):
        fused = ow.fuse(EUCLIDEAN.model(), target="onnxruntime")
    assert operators(fused.model) == ["CDist"]
    expected = stock_session(EUCLIDEAN.model()).run(None, SCAN.feeds)
    assert_close(stock_session(fused.model).run(None, SCAN.feeds), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (BROADCAST.but(("Mul(d, d)", "Abs(d)")), "ONNX Runtime lacks the cityblock metric"),
        (
            GELU.but(constants={"root_two": floats(2**0.5, "float64")}).as_type("float64"),
            "ONNX Runtime has no BiasGelu for float64",
        ),
    ],
)
def test_the_onnxruntime_target_leaves_what_it_lacks(snippet, reason):
    fused = ow.fuse(snippet.model(), target="onnxruntime")
    assert [(row.fused, row.reason) for row in fused.report] == [(False, reason)]
    assert operators(fused.model) == operators(snippet.model())


@pytest.mark.filterwarnings("ignore:ONNX Runtime's CDist")
@pytest.mark.parametrize("name", [n for n in exported.NAMES if not n.endswith("bfloat16")])
def test_the_onnxruntime_target_loads_there(name):
    model = ow.fuse(exported.path_of(name), target="onnxruntime").model
    results = stock_session(model).run(None, exported.feeds_of(name))
    if "CDist" not in operators(model):  # which is as inaccurate as the warning says
        exported.assert_stored_outputs(name, results)


def chain(copies, all_returned):
    """The same GELU again and again, all reading the same constants."""
    link = (
        "z# = Add(x@, bias) s# = Div(z#, root_two) e# = Erf(s#) p# = Add(e#, one) "
        "m# = Mul(z#, p#) x# = Mul(m#, half) "
    )
    nodes = "".join(link.replace("#", str(i + 1)).replace("@", str(i)) for i in range(copies))
    outputs = {f"x{i + 1}": "float32" for i in range(0 if all_returned else copies - 1, copies)}
    return Snippet(nodes, {"x0": random(3, 8)}, GELU.constants, outputs).model()


@pytest.mark.parametrize("all_returned", [False, True])
def test_work_grows_linearly(all_returned):
    def calls_to_fuse(model):
        calls = 0

        def count(*_):
            nonlocal calls
            calls += 1

        sys.setprofile(count)
        try:
            ow.fuse(model)
        finally:
            sys.setprofile(None)
        return calls

    ow.fuse(chain(1, False))
    assert calls_to_fuse(chain(200, all_returned)) < 10.5 * calls_to_fuse(chain(20, all_returned))


def test_threads_build_sessions_side_by_side():
    with ThreadPoolExecutor(8) as pool:
        sessions = list(pool.map(ow.Session, [chain(30, False)] * 8))
    assert all([row.op_type for row in s.explain()] == ["BiasGelu"] * 30 for s in sessions)


def test_matching_keeps_no_weights_alive():
    model, weights = load(GELU.model()), np.zeros(8, "float32")
    model.graph.initializers["bias"].const_value = ir.tensor(weights)
    infer(model)
    assert apply_fusions(model, enabled_fusions(frozenset(), lowering=False), None)
    alive = weakref.ref(weights)
    del model, weights
    gc.collect()
    assert alive() is None
