import dataclasses
import os
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

import opwright as ow
from opwright import bench
from opwright.bench import runner
from opwright.bench.suites import chain, load, neighbours, transformers
from opwright.bench.workload import Workload
from opwright.domains.ai_opwright.nearest_neighbors.cases import knn_case
from opwright.domains.com_microsoft.cdist.cases import cdist_case
from opwright.domains.standard.gemm.cases import gemm_case
from opwright.dtypes import SHORT_NAMES
from opwright.measure.memory import added_memory
from opwright.registry import store
from opwright.registry.cases import normal
from opwright.registry.tuning import tuning_parameters

QUICK = {"repeat": 2, "warmup": 0}
run, run_case = partial(bench.run, **QUICK), partial(bench.run_case, **QUICK)
CDIST = store.find_operator("com.microsoft", "CDist")


@pytest.fixture
def spoil(monkeypatch):
    """Changes what every Session returns."""

    def install(change):
        original = ow.Session.run
        monkeypatch.setattr(ow.Session, "run", lambda *arguments: change(*original(*arguments)))

    return install


def run_contest(contest, dtype):
    return runner._run_workload(Workload("test", "test", dtype, contest), bench.Settings(**QUICK))


@pytest.mark.parametrize(
    "operator", [op for op in store.all_operators() if any(op.cases())], ids=lambda op: op.op_type
)
def test_every_quick_case_agrees_with_truth_and_onnxruntime(operator, monkeypatch):
    monkeypatch.setattr(runner, "limit_of", lambda *arguments: None)
    cases = [case for case in operator.cases() if case.kind == "TEST"]
    rows = [run_case(operator.op_type, case, operator.domain) for case in cases]
    assert {row.label: row.faults for row in rows if row.faults} == {}
    assert all(row.peer for row in rows if row.dtype == "float32")


def test_a_row_keeps_its_evidence():
    report = run("cdist", "near-identical-sqeuclidean", "float32", profile_runs=3, seed=5)
    [row] = report.rows
    ours, theirs = row.timings["opwright"], row.timings["onnxruntime"]
    assert len(ours.samples) == len(theirs.samples) == 2
    assert (row.speedup, row.tail_speedup) == (theirs.median / ours.median, theirs.p90 / ours.p90)
    assert row.order == (("opwright", "onnxruntime"), ("onnxruntime", "opwright"))
    assert [name.rpartition(".")[0] for name in row.kernels] == ["cdist.f32"]
    errors = row.accuracy.errors
    assert errors["opwright"] < 1e-3 < 1 < errors["onnxruntime"] < row.accuracy.cancellation_bound
    assert row.limit.share > 0
    assert {s.name: s.calls for s in row.profile.opwright}["execute_plan"] == 3
    assert {s.name: s.calls for s in row.profile.onnxruntime}["CDist_0 (CDist)"] == 3
    assert report.settings.seed == 5


@pytest.mark.parametrize("factor", [1 + 2e-5, np.nan, np.inf])
def test_an_answer_outside_the_contract_is_a_fault(spoil, factor):
    spoil(lambda distances: [distances * np.float32(factor)])
    assert "of output 0 are wrong" in run_case("CDist", cdist_case(4, 3, 2)).faults[0]


def test_a_wrong_shape_is_a_fault(spoil):
    spoil(lambda distances: [distances[:, :1]])
    assert "shapes are" in run_case("CDist", cdist_case(4, 3, 2)).faults[0]


def test_wrong_neighbours_are_a_fault(spoil):
    spoil(lambda distances, indices: [distances, indices[:, ::-1]])
    [fault] = run_case("NearestNeighbors", knn_case(4, 30, 2, 3, "float32")).faults
    assert "8 of 12 values of output 1" in fault


def test_rows_outside_the_sample_are_still_compared_with_onnxruntime(spoil):
    spoil(lambda distances: [distances + (np.arange(1024) == 1).astype("float32")[:, None]])
    row = run_case("CDist", cdist_case(1024, 1024, 3))
    assert "64 of 1024 rows" in row.accuracy.truth
    [fault] = row.faults
    assert "1024 of 1048576 values differ from onnxruntime's" in fault


def test_only_the_cancelling_cases_are_excused_from_the_tolerances():
    cases = list(CDIST.cases())
    excused = {case.name.rpartition("-")[0] for case in cases if case.peer_bound}
    assert excused == {"repeated", "near-identical"}
    case = next(case for case in cases if case.name.startswith("near-identical"))
    [fault] = run_case("CDist", dataclasses.replace(case, peer_bound=None)).faults
    assert "differ from onnxruntime's" in fault


@pytest.mark.parametrize(
    ("speedups", "stands"),
    [
        ([0.95], 0.95),
        ([0.8, 1.1, 0.97, 0.87, 1.0, 0.81, 0.99], 0.97),
        ([0.8, 1.1, 0.85, 0.7, 1.0, 0.81, 0.99], 0.85),
        ([0.5, 0.7, 0.6, 0.5, 0.7, 0.6, 0.6], 0.6),
    ],
)
def test_a_slow_case_is_judged_by_the_middle_of_seven_set_ups(monkeypatch, speedups, stands):
    chosen = "cdist", "256x128x64-sqeuclidean", "float32"
    [row], waiting = run(*chosen).rows, list(speedups)

    def attempt(*_):
        faults = ("wrong once",) * (len(waiting) == 2)
        return dataclasses.replace(row, speedup=1.2, tail_speedup=waiting.pop(0), faults=faults)

    monkeypatch.setattr(runner, "_run_workload", attempt)
    report = bench.run(*chosen)
    assert (report.rows[0].tail_speedup, waiting) == (stands, [])
    assert any("p90" in failure for failure in report.failures()) == (stands < 0.9)
    repeated = len(speedups) > 1
    assert report.rows[0].faults == ("wrong once",) * repeated
    assert any("middle of 7" in note for note in report.rows[0].notes) == repeated


def test_a_kernel_that_did_not_run_is_a_fault(monkeypatch):
    monkeypatch.setattr(runner, "kernel_usage", Counter)
    assert "was meant to run" in run_case("CDist", cdist_case(4, 3, 2)).faults[0]


def test_isa_reaches_the_kernel():
    assert run_case("CDist", cdist_case(4, 3, 2), isa="scalar").kernels == ("cdist.f32.scalar",)


def test_promoted_bfloat16_runs_against_float32():
    case = dataclasses.replace(gemm_case(3, 40, 24, "bfloat16"), disable=("simd",))
    row = run_case("Gemm", case)
    assert (row.route, row.kernels, row.peer) == ("promoted", (), "onnxruntime float32")
    assert not row.faults


@pytest.mark.parametrize(("op_type", "family"), [("CDist", "cdist"), ("BiasGelu", "bias_gelu")])
def test_cases_straddle_each_parallel_threshold(op_type, family):
    cases = [c for c in store.find_operator("com.microsoft", op_type).cases() if "thresh" in c.name]
    assert len(cases) == 8
    for case in cases:
        key = f"{family}.{SHORT_NAMES[case.dtype]}.parallel_threshold"
        threshold = tuning_parameters().where(key=key)[0].default
        work = case.multiply_adds or case.inputs()[0].size
        assert (work >= threshold) == case.name.startswith("at-")
        assert 0.8 * threshold < work < 1.2 * threshold


def test_onnxruntimes_own_test_inputs():
    a, b = next(iter(CDIST.cases())).inputs()
    expected = np.random.RandomState(123).randn(14).astype("float32")
    np.testing.assert_array_equal(np.concatenate([a.ravel(), b.ravel()]), expected)


def test_names_are_unique():
    names = Counter((w.suite, w.case, w.dtype) for w in bench.workloads())
    assert max(names.values()) == 1


def test_a_new_operator_brings_its_suite():
    case = bench.Case("small", "TEST", "float32", normal("float32", (4,)))
    ow.register_operator("Cosh", reference=lambda x: np.cosh(np.float64(x)), cases=lambda: [case])
    try:
        [row] = run("cosh").rows
    finally:
        store.remove_operator("", "Cosh")
    assert (row.route, row.faults) == ("onnxruntime", ())


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_pinning_is_recorded_and_undone():
    allowed = os.sched_getaffinity(0)
    report = run("cdist", "1x1x1-euclidean", "float32", cpus=(min(allowed),))
    assert report.environment.affinity == (min(allowed),)
    assert os.sched_getaffinity(0) == allowed


def test_a_short_chain():
    row = run_contest(partial(chain.chain_contest, 6, (32, 48)), "float16")
    assert not row.faults
    assert 0 < row.accuracy.errors["opwright"] < 0.02


def test_array_search_names_the_fastest_peer(monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.setitem(sys.modules, "faiss", None)
    row = run_contest(partial(neighbours.search_contest, (1, 300, 8, 3)), "float32")
    assert (row.peer, row.faults) == ("scikit-learn", ())
    assert "faiss is not installed" in row.notes[0]


def test_digits():
    pytest.importorskip("skl2onnx")
    [row] = run("knn", "digits-default", profile_runs=1).rows
    assert not row.faults
    assert len(row.timings) == 3
    assert all(span.seconds >= 0 for span in row.profile.onnxruntime)


def test_minilm():
    report = run("models", "minilm-1x16", "float16")
    if report.skipped:
        pytest.skip(report.skipped[0].reason)
    [row] = report.rows
    assert not row.faults
    assert 0 < row.accuracy.errors["opwright"] < 0.02


def test_models_skip_without_their_client(without_models):
    report = run("models")
    assert not report.rows
    assert "skipped: huggingface_hub is not installed" in repr(report)


def test_models_skip_without_a_network(monkeypatch):
    def offline(*arguments, local_files_only=False):
        raise FileNotFoundError if local_files_only else ConnectionError

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "hf_hub_download", offline)
    assert "is there a network?" in run("models", "minilm").skipped[0].reason


def test_lowest_cosine():
    assert transformers.lowest_cosine(np.eye(2), np.array([[2, 0], [3, 4]])) == pytest.approx(0.8)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_what_the_work_adds():
    added = added_memory({"ones": partial(partial, np.ones, 80_000_000, "uint8")}, peak=True)
    assert added["ones"] == pytest.approx(80e6, rel=0.1)


def test_openvino_loads_without_its_telemetry():
    script = """
import importlib.util, sys
from opwright.measure.optional import require_openvino
if not importlib.util.find_spec("openvino"):
    sys.exit(77)
sys.modules["openvino_telemetry"] = None  # so that even a failure here sends nothing
assert require_openvino().Core
assert not [name for name in sys.modules if name.startswith("openvino.tools.ovc")]
"""
    status = subprocess.run([sys.executable, "-c", script]).returncode
    if status == 77:
        pytest.skip("openvino is not installed")
    assert status == 0


@pytest.mark.parametrize(
    "make", [partial(load.save_blocks, 2, 64, 100), partial(load.save_forest, 3)]
)
def test_the_load_suite_checks_answers_and_fails_on_time_or_memory(make):
    workload = Workload("load", "minilm", "float32", partial(load.load_contest, make))
    row = runner._run_workload(workload, bench.Settings(**QUICK))
    assert not row.faults and row.accuracy.max_difference < 1e-4
    assert row.memory.keys() == row.timings.keys() or sys.platform != "linux"

    def failures(speedup, ours):
        changed = dataclasses.replace(
            row, speedup=speedup, memory={"opwright": ours, "onnxruntime": 100}
        )
        return " ".join(bench.Report(None, None, (changed,)).failures())

    assert failures(0.34, 119) == ""
    assert "time is 3.12 times" in failures(0.32, 119)
    assert "peak memory is 1.21 times" in failures(0.34, 121)


def test_waiting_needs_one_thread():
    with pytest.raises(ValueError, match="wait watches one core"):
        bench.run("cdist", cases="1x1x1", threads=2, wait=1)
