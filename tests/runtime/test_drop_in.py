"""The same calls on onnxruntime.InferenceSession and on ours give the same."""

import inspect
import json
import pickle
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from support import exported, transformers
from support.contracts import BEST, normal
from support.fusion import assert_close
from support.lowering import needs_vectors
from support.models import kernels_run, parse

import opwright as ow
from opwright.runtime import building

pytestmark = [needs_vectors, pytest.mark.filterwarnings("error:The model goes to ONNX Runtime")]
BOTH = ort.InferenceSession, ow.InferenceSession
X, W, OTHER = normal("float32", (3, 64), (64, 32), (64, 32))
MODEL = parse("g (float[n, 64] x) => (float[n, 32] y) { p = MatMul(x, w) y = Abs(p) }", w=W)
onnx.helper.set_model_props(MODEL, {"author": "a test"})
MODEL.producer_name, MODEL.model_version = "tests", 7
DATA, FEEDS = MODEL.SerializeToString(), {"x": X}


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error)


def assert_same(call, *arguments, native=True, **keywords):
    """Makes each class's session from fresh arguments, if those are callables."""
    sessions = [
        kind(*(a() if callable(a) else a for a in arguments or [DATA]), **keywords) for kind in BOTH
    ]
    theirs = outcome(lambda: call(sessions[0]))
    with kernels_run() as calls:
        ours = outcome(lambda: call(sessions[1]))
    if isinstance(theirs, list) and isinstance(theirs[0], np.ndarray):
        assert_close(ours, theirs)
        assert bool(calls) == native
    else:
        assert ours == theirs
    return sessions[1]


def options_with(**values):
    options = ort.SessionOptions()
    for name, value in values.items():
        setattr(options, name, value)
    return options


def described(session):
    lists = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    fields = (
        "producer_name",
        "graph_name",
        "domain",
        "description",
        "version",
        "custom_metadata_map",
    )
    return (
        [[(arg.name, arg.type, arg.shape) for arg in each] for each in lists],
        [getattr(meta, field) for field in fields],
        session.get_providers(),
        session.get_provider_options(),
    )


def test_it_is_onnxruntimes_class_with_its_signatures():
    assert isinstance(ow.InferenceSession(DATA), ort.InferenceSession)
    for name, theirs in inspect.getmembers(ort.InferenceSession, inspect.isfunction):
        ours = getattr(ow.InferenceSession, name)
        first, second = (
            [(p.name, p.default) for p in inspect.signature(f).parameters.values()]
            for f in (theirs, ours)
        )
        assert first == second, name


@pytest.mark.parametrize(
    "name",
    [n for n in transformers.NAMES if "int8" not in n and "op23" not in n and "float16" not in n],
)
def test_transformers_are_described_and_run_alike(name):
    path = transformers.path_of(name)
    if name == "gpt2_eager_legacy_op14":  # we know a size for which ONNX Runtime has only a name
        assert ow.InferenceSession(path).get_outputs()[0].shape == ["batch", "tokens", 32]
    else:
        assert_same(described, path)
    assert_same(lambda s: s.run(None, transformers.feeds_of(name)), str(path))


def test_a_classifiers_maps_and_labels_come_back_alike():
    path = exported.path_of("skl_knn_classifier_wine_default_float32")
    feeds = {"X": np.load(path.with_suffix(".npz"))["in_X"]}
    assert_same(described, path)
    assert_same(lambda s: s.run(None, feeds)[0].tolist(), path)


def bound(session, new=lambda session: session.io_binding()):
    binding, out = new(session), np.empty((3, 32), "float32")
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, out.shape, out.ctypes.data)
    session.run_with_iobinding(binding)
    return [out]


def asynchronously(session):
    answers = queue.Queue()
    session.run_async(None, FEEDS, lambda results, data, error: answers.put(results), None)
    return answers.get(timeout=60)


def stopped(session):
    options = ort.RunOptions()
    options.terminate = True
    return session.run(None, FEEDS, options)


def after_set_providers(session):
    session.set_providers(["CPUExecutionProvider"])
    return session.run(None, FEEDS)


VALUE = ort.OrtValue.ortvalue_from_numpy(X)
CALLS = {
    "run": lambda s: s.run(["y"], FEEDS),
    "keywords": lambda s: s.run(output_names=[], input_feed=FEEDS, run_options=ort.RunOptions()),
    "a list": lambda s: s.run(None, {"x": X.tolist()}),
    "strided": lambda s: s.run(None, {"x": X[::-1]}),
    "an OrtValue": lambda s: s.run(None, {"x": VALUE}),
    "OrtValues": lambda s: [v.numpy() for v in s.run_with_ort_values(None, {"x": VALUE})],
    "binding": bound,
    "binding by its class": lambda s: bound(s, ort.IOBinding),
    "async": asynchronously,
    "set_providers": after_set_providers,
    "described": described,
    "threads": lambda s: s.get_session_options().intra_op_num_threads,
    "terminate": stopped,
    "missing": lambda s: s.run(None, {}),
    "unknown input": lambda s: s.run(None, {**FEEDS, "z": X}),
    "unknown output": lambda s: s.run(["z"], FEEDS),
    "wrong type": lambda s: s.run(None, {"x": X.astype("float64")}),
    "wrong size": lambda s: s.run(None, {"x": X[:, :5]}),
    "no mapping": lambda s: s.run(None, [X]),
}


@pytest.mark.parametrize("name", CALLS)
def test_each_call(name):
    assert_same(
        CALLS[name], DATA, lambda: options_with(intra_op_num_threads=2, log_severity_level=4)
    )


def test_an_error_inside_one_of_our_nodes_is_onnxruntimes():
    model = parse("g (float[n, k] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=W)
    quiet = options_with(log_severity_level=4)
    assert_same(lambda s: s.run(None, {"x": X[:, :5]}), model.SerializeToString(), quiet)


@pytest.mark.parametrize("call", ["run", "binding"])
def test_dimensions_of_one_name_may_differ(call):
    model = parse(
        "g (float[n, 64] x, float[n, 32] r) => (float[m, 32] y) { p = MatMul(x, w) y = Add(p, r) }",
        w=W,
    )

    def run(session):
        feeds = {"x": X, "r": X[:1, :32].copy()}
        if call == "run":
            return session.run(None, feeds)
        binding = session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()

    assert_same(run, model.SerializeToString())


@pytest.mark.parametrize(
    "arguments",
    [
        (MODEL,),
        (b"no model",),
        ("missing.onnx",),
        (DATA, "no options"),
    ],
    ids=range(4),
)
def test_it_fails_to_open_alike(arguments):
    theirs, ours = (outcome(lambda kind=kind: kind(*arguments)) for kind in BOTH)
    assert ours is theirs and issubclass(ours, Exception)


def test_our_own_options_are_checked_and_used():
    with pytest.raises(ValueError, match="unknown precision"):
        ow.InferenceSession(DATA, precision="int3")
    assert ow.InferenceSession(DATA, precision="int8").explain().where(kernel=f"gemm.i8.{BEST}")


@pytest.mark.parametrize("kind", [ow.InferenceSession, ow.Session])
def test_add_initializer_is_what_is_packed(kind):
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(OTHER)
    options.add_initializer("w", value)
    with kernels_run() as calls:
        assert_close(kind(DATA, sess_options=options).run(None, FEEDS), [np.abs(X @ OTHER)])
    assert calls


def test_the_callers_options_can_be_used_again_and_may_have_our_library(tmp_path):
    onnx.save(onnx.ModelProto.FromString(DATA), tmp_path / "m.onnx", save_as_external_data=True)
    for registered in (False, True):
        options = options_with(enable_mem_pattern=False)
        if registered:
            options.register_custom_ops_library(ow.library_path())
        for kind in (*BOTH, *BOTH, ow.Session):
            with kernels_run() as calls:
                session = kind(tmp_path / "m.onnx", sess_options=options)
                assert_close(session.run(None, FEEDS), [np.abs(X @ W)])
            assert bool(calls) == (kind is not ort.InferenceSession)
            assert not session.get_session_options().enable_mem_pattern
        with pytest.raises(RuntimeError):
            options.get_session_config_entry("session.model_external_initializers_file_folder_path")
        if not registered:
            options.register_custom_ops_library(ow.library_path())
        ort.InferenceSession(ow.optimize(MODEL).SerializeToString(), options)


def test_a_free_dimension_override_holds():
    def fixed():
        options = options_with(log_severity_level=4)
        options.add_free_dimension_override_by_name("n", 3)
        return options

    for call in (
        lambda s: s.get_inputs()[0].shape,
        CALLS["run"],
        lambda s: s.run(None, {"x": X[:2]}),
    ):
        assert_same(call, DATA, fixed)


def test_a_profile_is_the_only_file_and_has_our_node(tmp_path):
    options = options_with(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    session = ow.InferenceSession(DATA, options)
    bound(session)
    path = Path(session.end_profiling())
    assert list(tmp_path.iterdir()) == [path] and options.enable_profiling
    assert "PackedMatMul" in {
        e.get("args", {}).get("op_name") for e in json.loads(path.read_text())
    }


@pytest.mark.parametrize("kind", [ow.InferenceSession, ow.Session])
def test_what_cannot_be_honoured_goes_to_onnxruntime_with_the_reason(kind, tmp_path):
    outside = onnx.ModelProto.FromString(DATA)
    onnx.external_data_helper.set_external_data(outside.graph.initializer[0], "absent.bin")
    outside.graph.initializer[0].ClearField("raw_data")
    supplied, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(W)
    supplied.add_external_initializers(["w"], [value])
    level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    saving = options_with(
        optimized_model_filepath=str(tmp_path / "saved.onnx"), log_severity_level=4
    )
    for reason, data, keywords in (
        ("ORT_DISABLE_ALL", DATA, {"sess_options": options_with(graph_optimization_level=level)}),
        ("optimized_model_filepath", DATA, {"sess_options": saving}),
        ("external initializers", outside.SerializeToString(), {"sess_options": supplied}),
        (
            "AzureExecutionProvider comes",
            DATA,
            {"providers": ["AzureExecutionProvider", "CPUExecutionProvider"]},
        ),
    ):
        session = kind(data, **keywords)
        assert_close(session.run(None, FEEDS), [np.abs(X @ W)])
        assert all(reason in row.reason for row in session.explain()) and session.explain()
    ort.InferenceSession(tmp_path / "saved.onnx")


def test_a_provider_that_is_not_available_does_not_count():
    with pytest.warns(UserWarning, match="not in available provider"):
        assert_same(CALLS["run"], providers=["CUDAExecutionProvider", ("CPUExecutionProvider", {})])


def test_if_our_loading_fails_it_warns_and_runs_on_onnxruntime(monkeypatch):
    monkeypatch.setattr(building, "lower", lambda *arguments, **keywords: 1 / 0)
    with pytest.warns(RuntimeWarning, match="division by zero"):
        session = assert_same(CALLS["run"], native=False)
    assert "could not load it" in repr(session.explain())


def test_a_newer_opset_goes_to_onnxruntime(monkeypatch):
    monkeypatch.setattr("opwright.graph.triage.NEWEST_OPSET", 19)
    assert "opset 20 is newer" in repr(assert_same(CALLS["run"], native=False).explain())


def test_session_has_the_informational_methods():
    for model in (MODEL, parse("g (float[n, 64] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=W)):
        session = ow.Session(model, providers=["CPUExecutionProvider"])
        assert described(pickle.loads(pickle.dumps(session))) == described(
            ort.InferenceSession(model.SerializeToString())
        )
    session = ow.Session(MODEL, sess_options=options_with(intra_op_num_threads=3))
    assert session.threads == session.get_session_options().intra_op_num_threads == 3
    with pytest.raises(pickle.PicklingError, match="configure="):
        pickle.dumps(session)
