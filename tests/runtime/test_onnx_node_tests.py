"""Each of onnx's backend node tests that ONNX Runtime passes, a Session passes."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from support.models import stock_session

import opwright as ow


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def failure(open_session, case):
    try:
        session = open_session(case.model)
        for inputs, outputs in case.data_sets:
            names = [info.name for info in case.model.graph.input]
            results = session.run(None, dict(zip(names, map(as_array, inputs), strict=True)))
            Runner.assert_similar_outputs(
                list(map(as_array, outputs)), results, case.rtol, case.atol
            )
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def test_a_session_passes_whatever_onnxruntime_passes():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    passed_by_stock = [case for case in cases if failure(stock_session, case) is None]
    assert len(passed_by_stock) > 1000
    failures = {case.name: why for case in passed_by_stock if (why := failure(ow.Session, case))}
    assert not failures
