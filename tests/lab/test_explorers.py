"""The built-in explorers, driven by setting their controls' values."""

import numpy as np
import onnx
import pytest
from support.contracts import BEST

import opwright as ow
from opwright import bench, lab


def choose(explorer, **values):
    for name, value in values.items():
        explorer.controls[name].value = value
    assert explorer.error is None
    return explorer.results


def shown(explorer):
    return {name for name, c in explorer.controls.items() if c.layout.display != "none"}


def curves(axes):
    return {line.get_label(): np.asarray(line.get_ydata(), float) for line in axes.lines}


def test_latency_times_what_the_controls_say():
    explorer = lab.latency_explorer()
    figure, row, _ = choose(explorer, m=9, dtype="float64", metric="euclidean", isa="scalar")
    assert (row.case, row.shapes) == ("9x128x64-euclidean", ((9, 64), (128, 64)))
    assert row.kernels == ("cdist.f64.scalar",) and not row.faults
    assert row.timings.keys() == {"opwright", "onnxruntime"}
    assert f"at {row.limit.kind}" in curves(figure.axes[0])


@pytest.mark.parametrize(
    ("operator", "dtype", "label", "controls"),
    [
        ("BiasGelu", "bfloat16", "bias-gelu 128x3072 bfloat16", {"m", "k"}),
        ("Gemm", "float16", "gemm 14x1024x1024 float16", {"m", "k", "n"}),
        ("NearestNeighbors", "float32", "knn 450x1347x64-k5 float32", {"m", "k", "n"}),
    ],
)
def test_latency_offers_each_operators_own_sizes_and_types(operator, dtype, label, controls):
    explorer = lab.latency_explorer()
    _, row, _ = choose(explorer, operator=operator, dtype=dtype)
    assert row.label == label and not row.faults
    assert shown(explorer) & {"m", "k", "n", "metric", "case"} == controls


def test_latency_refuses_sizes_that_would_hang_it():
    explorer = lab.latency_explorer()
    explorer.controls["m"].value = 10_000_000
    assert "10000000×128×64 is too large" in explorer.error


def test_latency_opens_a_saved_report(tmp_path):
    report = bench.run("cdist", "4x3x2", "float32", repeat=3)
    report.save(tmp_path / "report.json")
    explorer = lab.latency_explorer(tmp_path / "report.json")
    assert shown(explorer) == {"report", "case"} and explorer.results[1] == report.summary()
    assert choose(explorer, case=report.rows[1].label)[1].timings == report.rows[1].timings

    (tmp_path / "cut.json").write_text("{")
    for name, problem in {"cut.json": "is not JSON", "absent.json": "No such file"}.items():
        explorer.controls["report"].value = str(tmp_path / name)
        assert name in explorer.error and problem in explorer.error
    assert choose(explorer, report="")[1].case == "256x128x64-sqeuclidean"


@pytest.mark.parametrize(("dtype", "farthest"), [("float32", 6), ("float64", 14)])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_cdists_error_grows_with_the_offset_only_in_onnxruntime(dtype, farthest, metric):
    explorer = lab.accuracy_explorer("cdist")
    figure, _ = choose(explorer, dtype=dtype, metric=metric, offset=20)
    assert explorer.controls["offset"].value == farthest
    drawn = curves(figure.axes[0])
    assert np.nanmax(drawn["opwright"]) < 1000 * np.finfo(dtype).eps
    assert drawn["onnxruntime"][-1] > 1
    assert (drawn["onnxruntime"] <= drawn["ORT's cancellation bound"]).all()
    theirs, ours = (points.get_offsets() for points in figure.axes[1].collections)
    assert np.allclose(*ours.T, rtol=1e-5) and not np.allclose(*theirs.T, rtol=0.1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_gelus_error_stays_under_the_contract(dtype):
    explorer = lab.accuracy_explorer("gelu")
    figure, _ = choose(explorer, dtype=dtype, inputs=(-9, 2))
    drawn = curves(figure.axes[1])
    assert (drawn["opwright"] <= drawn["opwright's contract"]).all()
    assert ("onnxruntime" in drawn) == (dtype in ("float32", "float16"))
    assert figure.axes[0].lines[0].get_xdata()[[0, -1]].tolist() == [-9, 2]
    explorer.controls["inputs"].value = (1, 1)
    assert "the range of inputs is empty" in explorer.error


def test_narrower_types_show_larger_errors():
    figure, note = choose(lab.accuracy_explorer("types"), outputs=256)
    names = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    errors = dict(zip(names, (float(t.get_text()) for t in figure.axes[1].texts), strict=True))
    single, half, brain = (errors[f"opwright {t}"] for t in ("float32", "float16", "bfloat16"))
    assert single < 1e-4 < half < 4e-3 < brain < 4e-2
    assert note == "ONNX Runtime has no bfloat16 Gemm."


def test_an_unknown_topic_lists_the_known():
    with pytest.raises(ValueError, match="the known ones are cdist, gelu, types"):
        lab.accuracy_explorer("softmax")


def test_the_schema_explorer_reaches_every_operator():
    explorer = lab.schema_explorer()
    for row in ow.operators():
        schema, facts = choose(explorer, domain=row.domain, operator=row.op_type)
        assert (schema.op_type, facts.where(support="fusions")[0].has) == (row.op_type, row.fusions)
    with pytest.raises(ValueError, match="'Nope' of domain"):
        lab.schema_explorer("Nope")


def test_switching_a_backend_off_changes_the_route_and_its_reason():
    explorer = lab.route_explorer(
        onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["" : 20]>
            g (float16[4, 64] a, float16[64, 32] b) => (float16[4, 32] y) { y = Gemm(a, b) }
        """)
    )
    assert explorer.results[1][0].route == ("promoted" if BEST == "scalar" else "native")
    figure, [route], note = choose(explorer, use_simd=False)
    assert route.route == "promoted" and "promoted" in figure.axes[0].get_title("left")
    assert "'simd' is disabled" in route.reason or BEST == "scalar"
    assert "made up" in note
    _, routes, _ = choose(explorer, first="portable")
    assert "portable" in routes[0].reason and routes.notes[-1].startswith("Warning")
