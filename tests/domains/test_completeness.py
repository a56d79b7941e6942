"""Each com.microsoft operator with a node of its own passes through every surface."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support.contracts import assert_meets_contract, normal
from support.gradients import assert_matches_differences
from support.models import kernels_run

import opwright as ow
from opwright.registry import store

DOMAIN = "com.microsoft"
ROWS = [
    row
    for row in ow.operators().where(domain=DOMAIN)
    if not store.find_operator(DOMAIN, row.op_type).is_onnxruntimes
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.op_type)
def test_operator_is_complete(row):
    assert all(getattr(row, column) for column in ow.operators().columns)
    schema, cases = ow.schema(row.op_type, DOMAIN), store.find_operator(DOMAIN, row.op_type).cases
    assert {case.kind for case in cases()} == {"TEST", "BENCHMARK"}
    assert {c.dtype for c in cases() if c.kind == "TEST"} == set(schema.type_constraints["T"])

    samples = (case.inputs() for case in cases() if case.kind == "TEST")
    sample = next(arrays for arrays in samples if all(1 < x.size < 200 for x in arrays))
    arrays = normal("float64", *(x.shape for x in sample))
    feeds = {parameter.name: x for parameter, x in zip(schema.inputs, arrays, strict=True)}
    g = ow.GraphBuilder()
    inputs = [g.input(name, x.dtype, x.shape) for name, x in feeds.items()]
    g.output(*g.node(row.op_type, *inputs, domain=DOMAIN), "y")
    model = g.model()

    with kernels_run() as calls:
        [result] = ow.Session(model).run(None, feeds)
    assert set(calls) <= {kernel.name for kernel in ow.kernels().where(op_type=row.op_type)}
    assert sum(calls.values()) == 1
    assert_meets_contract(row.op_type, result, *arrays)
    evaluator = ReferenceEvaluator(model, new_ops=ow.backend.reference_ops())
    np.testing.assert_allclose(evaluator.run(None, feeds)[0], result, rtol=1e-12, strict=True)

    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert ow.shape_table(model)[-1].dims == result.shape
    assert ow.peak_memory(model).peak_bytes == sum(x.nbytes for x in (*arrays, result))

    assert_matches_differences(model, feeds)
    backward = ow.gradient(model, feeds).graph.node
    assert {node.domain for node in backward if node.name.startswith("grad/")} == {""}

    expanded = ow.expand(model)
    onnx.checker.check_model(expanded, full_check=True)
    assert [node.op_type for node in ow.fuse(expanded).model.graph.node] == [row.op_type]
    intermediate = expanded.graph.node[-1].input[0]
    expanded.graph.output.extend(v for v in expanded.graph.value_info if v.name == intermediate)
    [refusal] = ow.fuse(expanded).report
    assert not refusal.fused and "also a graph output" in refusal.reason
