"""Saved models, in a stock ONNX Runtime with our library."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from support import exported
from support.contracts import BEST, ISAS, normal
from support.models import kernels_run, parse, stock_session

import opwright as ow
from opwright.registry.node_types import hosted_name

SAVED = Path(__file__).parent.parent / "data" / "saved"
NAMES = [
    "skl_knn_classifier_latlon_cdist_float32",
    "skl_gpr_rbf_diabetes_cdist_float64",
    "torch_linear_gelu_2d_legacy_op17_float32",
    "torch_linear_gelu_3d_dynshape_dynamo_op20_float16",
]


@pytest.mark.parametrize("name", NAMES)
def test_stock_onnxruntime_runs_our_kernels(name):
    session = stock_session(ow.optimize(exported.path_of(name)), library=True)
    with kernels_run() as calls:
        exported.assert_stored_outputs(name, session.run(None, exported.feeds_of(name)))
    assert calls or BEST == "scalar"


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("name", [*NAMES, "torch_linear_gelu_3d_dynamo_op20_bfloat16"])
def test_a_saved_model_is_routed_anew_wherever_it_is_opened(name, isa):
    saved = ow.optimize(ow.optimize(exported.path_of(name)))
    for model in (saved, ow.expand(saved)):
        with kernels_run() as calls:
            outputs = ow.Session(model, isa=isa).run(None, exported.feeds_of(name))
        exported.assert_stored_outputs(name, outputs)
        assert not any(call.startswith("gemm") and call.endswith("scalar") for call in calls)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*.onnx")), ids=lambda path: path.name)
def test_models_saved_in_earlier_formats_still_open(path):
    name = path.name.partition(".")[0]
    for session in (ow.Session(path), stock_session(path, library=True)):
        exported.assert_stored_outputs(name, session.run(None, exported.feeds_of(name)))


def test_without_vector_kernels_saved_half_weights_widen_once():
    name = NAMES[-1]
    script = f"""
import opwright as ow
from support import exported, models
session = models.stock_session({str(SAVED / f"{name}.format1.onnx")!r}, library=True)
exported.assert_stored_outputs({name!r}, session.run(None, exported.feeds_of({name!r})))
print(*ow.kernel_usage())
"""
    environment = {**os.environ, "OPWRIGHT_ISA": "scalar"}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=SAVED.parent.parent, env=environment, text=True
    )
    assert output.split() == ["gemm.f32.scalar"]


def test_a_newer_format_is_refused_by_both_readers():
    saved = ow.optimize(exported.path_of(NAMES[0]))
    [entry] = saved.metadata_props
    assert (entry.key, entry.value) == ("opwright.format_version", "1")
    entry.value = "3"
    next(a for node in saved.graph.node for a in node.attribute if a.name == "format_version").i = 3
    with pytest.raises(ValueError, match="upgrade opwright"):
        ow.Session(saved)
    with pytest.raises(Exception, match="upgrade opwright"):
        stock_session(saved, library=True)


def test_a_python_backend_is_never_saved():
    with ow.register_backend("mine", "CDist", "float64", print, domain="com.microsoft"):
        saved = ow.optimize(exported.path_of(NAMES[1]))
    assert ("ai.opwright", "CDist") in [(node.domain, node.op_type) for node in saved.graph.node]


def raw_node(op_type, arrays, outputs=1, **attributes):
    """An ai.opwright node, unchecked, whose first input is fed and whose others are constant."""
    names, results = [f"x{i}" for i in range(len(arrays))], [f"y{i}" for i in range(outputs)]
    element = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
    graph = helper.make_graph(
        [
            helper.make_node(
                hosted_name(op_type), names, results, domain="ai.opwright", **attributes
            )
        ],
        "g",
        [helper.make_tensor_value_info("x0", element, None)],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [onnx.numpy_helper.from_array(a, n) for a, n in zip(arrays[1:], names[1:], strict=True)],
    )
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid("ai.opwright", 1)]
    )


@pytest.mark.parametrize(
    ("count", "attributes", "message"),
    [
        (1, {}, "input B is missing"),
        (2, {"metric": 3}, "must be a string"),
        (2, {"metric": ["cosine"]}, "single number or string"),
        (2, {"prepared": 10**9}, "not in this process"),
        (2, {"isa": "mmx"}, "unknown isa"),
        (2, {"cdist.f32.block_size": -5}, "between"),
    ],
)
def test_the_library_checks_attributes_itself(count, attributes, message):
    arrays = [np.ones((2, 3), "float32")] * count
    with pytest.raises(Exception, match=message):
        stock_session(raw_node("CDist", arrays, **attributes), library=True).run(
            None, {"x0": arrays[0]}
        )


def test_the_library_survives_random_nodes():
    rng = np.random.default_rng(0)
    choices = {
        "CDist": {
            "metric": ["euclidean", "minkowski", "cosine", "", 1],
            "p": [3.0, 0.0, float("nan")],
        },
        "NearestNeighbors": {"k": [1, 2, 0, -1, 2**62, "2"], "metric": ["cityblock"]},
        "BiasGelu": {},
        "Gemm": {
            "transA": [0, 1, 7],
            "transB": [0, 1],
            "beta": [0.0, "x"],
            "activation": ["gelu", "relu"],
        },
        "MatMul": {"activation": ["", "gelu"], "precision": ["bf16", "fp8"]},
    }
    outcomes = set()
    for _ in range(600):
        op_type = str(rng.choice(list(choices)))
        count = rng.integers(2, 4) if op_type in ("Gemm", "MatMul") else 2
        arrays = [
            np.ones(
                rng.choice([0, 1, 3, 3, 3, 3, 17], rng.choice([0, 1, 1, 2, 2, 2, 2, 3])),
                "float32" if rng.random() < 0.9 else "float16",
            )
            for _ in range(count)
        ]
        attributes = {
            name: values[rng.integers(len(values))]
            for name, values in choices[op_type].items()
            if rng.random() < 0.6
        }
        model = raw_node(op_type, arrays, 2 if op_type == "NearestNeighbors" else 1, **attributes)
        try:
            stock_session(model, library=True).run(None, {"x0": arrays[0]})
            outcomes.add((op_type, "ran"))
        except Exception as error:
            assert "ONNXRuntimeError" in str(error)
            outcomes.add((op_type, "refused"))
    assert len(outcomes) == 2 * len(choices)


def test_onnxruntimes_optimisers_do_not_take_our_gemm_for_the_standard_one():
    """Between these nodes, it quantises a Gemm's weights."""
    x, w, b = normal("float32", (8, 32), (32, 32), (32,))
    graph = """g (float[8, 32] x) => (float[8, 32] y) {
        q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
        p = Gemm(d, w, b)
        r = QuantizeLinear(p, step, zero)  y = DequantizeLinear(r, step, zero)
    }"""
    scale, step, zero = np.array(0.03, "float32"), np.array(0.2, "float32"), np.array(128, "uint8")
    model = parse(graph, w=w, b=b, scale=scale, step=step, zero=zero)
    expected = stock_session(model, optimise=False).run(None, {"x": x})
    for session in (ow.Session(model), stock_session(ow.optimize(model), library=True)):
        np.testing.assert_allclose(session.run(None, {"x": x}), expected, atol=1.01 * step)
