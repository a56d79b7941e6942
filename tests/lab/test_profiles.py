from pathlib import Path

import numpy as np
import onnx
import pytest
from support.contracts import BEST

import opwright as ow
from opwright import lab

MODELS = Path(__file__).parents[1] / "data" / "models"
SCAN = MODELS / "skl_knn_regressor_diabetes_default_float32.onnx"


def one_node(op_type, dtype, *shapes, name="only"):
    g = ow.GraphBuilder()
    inputs = [g.input(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)]
    g.output(*g.node(op_type, *inputs, name=name), "y")
    return g.model()


def test_a_hosted_plan_has_its_routes_and_a_scan_keeps_only_its_own_time():
    profile = lab.profile(SCAN, dims={"batch": 64})
    [fused] = profile.nodes["opwright"].where(route="native")
    assert (fused.op_type, fused.kernel, fused.calls) == ("NearestNeighbors", f"knn.f32.{BEST}", 1)
    theirs = profile.nodes["onnxruntime"]
    [rows] = {t.dims[0] for t in onnx.load(SCAN).graph.initializer if list(t.dims[1:]) == [10]}
    assert theirs.where(op_type="ReduceSumSquare")[0].calls == rows
    assert [row.seconds for row in theirs] == sorted((row.seconds for row in theirs), reverse=True)
    assert "NearestNeighbors" in repr(profile)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_a_direct_plan_has_a_time_for_each_node(dtype):
    model = one_node("BiasGelu", dtype, [256, 512], [512])
    assert ow.Session(model).plan == "direct"
    profile = lab.profile(model)
    [row] = profile.nodes["opwright"]
    assert (row.node, row.route, row.share) == ("only", "native", 1) and row.seconds > 0
    alone = dtype in ("float64", "bfloat16")
    assert ("onnxruntime" not in profile.nodes) == alone
    assert any("ONNX Runtime cannot" in note for note in profile.notes) == alone
    assert len(profile.plot().axes) == len(profile.nodes)


def test_a_staged_plan_says_what_stands_in_for_python():
    with ow.register_backend("numpy", "Gemm", ["float32"], np.matmul):
        profile = lab.profile(one_node("Gemm", "float32", [8, 8], [8, 8]))
    assert [row.route for row in profile.nodes["opwright"]] == ["onnxruntime"]
    assert any("written in Python" in note for note in profile.notes)


@pytest.mark.parametrize("op_type", ["CDist", "Add"])
@pytest.mark.parametrize("name", ['say "hi"', "back\\slash", "$\\nope$ <b>é", "two\nlines"])
def test_any_node_name_comes_through(op_type, name):
    profile = lab.profile(one_node(op_type, "float32", [4, 4], [4, 4], name=name))
    assert [[row.node for row in rows] for rows in profile.nodes.values()] == [[name], [name]]
    assert profile.plot("node")._repr_png_() and "<b>" not in profile._repr_html_()


def test_a_model_with_external_weights(tmp_path):
    g = ow.GraphBuilder()
    g.output(g.CDist(g.input("x", "float32", [4, 64]), np.ones((64, 64), "float32")), "y")
    onnx.save(g.model(), tmp_path / "model.onnx", save_as_external_data=True)
    assert [len(rows) for rows in lab.profile(tmp_path / "model.onnx").nodes.values()] == [1, 1]


def test_the_explorer_takes_a_path_and_sizes(tmp_path):
    explorer = lab.profile_explorer()
    assert explorer.results == ["Type the path of an ONNX file."]
    explorer.controls["model"].value = str(SCAN)
    explorer.controls["sizes"].value = "batch=3"
    assert "(batch=3)" in explorer.results[1]
    explorer.controls["by"].value = "node"
    assert "Sc_Scan" in [label.get_text() for label in explorer.figure.axes[1].get_yticklabels()]

    (tmp_path / "text.onnx").write_text("hello")
    for control, value, problem in [
        ("sizes", "batch", "sizes are written like"),
        ("sizes", "rows=3", "no dimension 'rows'"),
        ("model", str(tmp_path / "text.onnx"), "is not an ONNX model"),
        ("model", str(tmp_path / "absent.onnx"), "No such file"),
    ]:
        explorer.controls[control].value = value
        assert problem in explorer.error
