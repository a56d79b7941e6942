import json
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from support.contracts import BEST, assert_meets_contract
from support.models import kernels_run, parse

import opwright as ow
from opwright.registry import store

TAKEN_OVER = [row.op_type for row in ow.operators().where(domain="") if row.kernels]


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return load_model_tests(kind="node")


@pytest.mark.parametrize("op_type", TAKEN_OVER)
def test_onnx_node_tests(op_type, node_tests):
    cases = [c for c in node_tests if [n.op_type for n in c.model.graph.node] == [op_type]]
    assert cases
    for case in cases:
        [node], [(inputs, outputs)] = case.model.graph.node, case.data_sets
        if op_type == "Gemm" and inputs[0].ndim != 2 and BEST == "scalar":
            continue  # new in opset 29, and only our vector kernels have it
        if op_type == "Attention" and not ow.Session(case.model).explain().where(route="native"):
            continue  # a form that stays with ONNX Runtime, whose own faults are not ours to test
        results = ow.backend.prepare(case.model).run(inputs)
        Runner.assert_similar_outputs(outputs, results, case.rtol, case.atol)
        if store.find_operator("", op_type).is_onnxruntimes or op_type == "MatMulInteger":
            continue  # these ran on our kernels already, in the forms that they cover

        # Again in a type that only our kernels take, so that it is they that are tested.
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        dtype = ow.operators().where(domain="", op_type=op_type)[0].dtypes[-1]
        typed = [np.asarray(x).astype(dtype) for x in inputs]
        if attributes.get("approximate") != b"tanh":
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            for info in (*model.graph.input, *model.graph.output):
                info.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(
                    typed[0].dtype
                )
            [result] = ow.backend.run_model(model, typed)
            assert_meets_contract(op_type, result, *typed, **attributes)


def test_run_node_takes_custom_nodes():
    node = onnx.helper.make_node("CDist", "ab", "y", domain="com.microsoft", metric="euclidean")
    with kernels_run() as calls:
        assert ow.backend.run_node(node, [np.zeros((1, 2)), np.array([[3.0, 4.0]])]) == ([[5]],)
    assert sum(calls.values()) == 1
    with pytest.raises(ValueError, match="CPU"):
        ow.backend.run_node(node, [np.zeros((1, 2))] * 2, device="CUDA")


def test_exported_cases_load_in_onnx_and_pass(tmp_path):
    ow.backend.export_cases(tmp_path / "corpus")
    loaded = load_model_tests(str(tmp_path), kind="corpus")
    assert len(loaded) == sum(c.kind == "TEST" for o in store.all_operators() for c in o.cases())
    for case in loaded:
        folder = tmp_path / "corpus" / case.name
        assert json.loads((folder / "data.json").read_text())["atol"] == case.atol
        inputs, outputs = (
            [onnx.numpy_helper.to_array(onnx.load_tensor(p)) for p in sorted(folder.glob(pattern))]
            for pattern in ("*/input_*.pb", "*/output_*.pb")
        )
        model = onnx.load(folder / "model.onnx")
        onnx.checker.check_model(model, full_check=True)
        for got, want in zip(ow.backend.run_model(model, inputs, threads=1), outputs, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(
                got.astype("float64"),
                want.astype("float64"),
                case.rtol,
                case.atol,
                err_msg=case.name,
            )


def test_references_plug_into_the_evaluator():
    model = parse(
        """g (float[1, 2] a, float[1, 2] b) => (float[1, 1] y) {
            d = com.microsoft.CDist(a, b)
            y = Neg(d)
        }"""
    )
    feeds = {"a": np.array([[8192, 8192]], "float32"), "b": np.array([[8195, 8192]], "float32")}
    [y] = ReferenceEvaluator(model, new_ops=ow.backend.reference_ops()).run(None, feeds)
    np.testing.assert_array_equal(y, np.array([[-9]], "float32"), strict=True)
