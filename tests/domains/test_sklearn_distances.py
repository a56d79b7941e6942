"""scikit-learn's exports that hide a distance, against its own predictions in float64."""

import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from sklearn.impute import KNNImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC, SVR, NuSVC, OneClassSVM

import opwright as ow

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def data(count, features, classes=3, offset=0.0):
    rng = np.random.default_rng(count)
    labels = np.arange(count) % classes
    centres = np.random.default_rng(0).normal(size=(classes, features))
    return (centres[labels] + rng.normal(size=(count, features)) + offset).astype("f4"), labels


def run(model, x, kernel, **options):
    session, before = ow.Session(model, **options), ow.kernel_usage()
    results = session.run(None, {"X": x})
    assert any(name.startswith(kernel) for name in ow.kernel_usage() - before), session.explain()
    return results


def stock(model, x):
    return ort.InferenceSession(model.SerializeToString()).run(None, {"X": x})


def changed(model, name, change):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    (tensor,) = (t for t in model.graph.initializer if t.name == name)
    tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), name))
    return model


@pytest.mark.parametrize("offset", [0, 4096])
@pytest.mark.parametrize("machine", [SVR(), OneClassSVM(nu=0.3)], ids=type)
def test_rbf_regressors(machine, offset):
    (x, y), (queries, _) = data(200, 9, offset=offset), data(50, 9, offset=offset)
    model = to_onnx(machine.fit(x.astype("f8"), y), x)
    ours = run(model, queries, "cdist.f32")
    decide = getattr(machine, "decision_function", machine.predict)
    np.testing.assert_allclose(ours[-1].ravel(), decide(queries.astype("f8")), atol=2e-5)
    for mine, theirs in zip(ours, stock(model, queries), strict=True):
        np.testing.assert_allclose(mine, theirs, atol=2e-5, strict=True)


@pytest.mark.parametrize("names", [np.array([7, 3, 9, 1, 4]), np.array(list("ebdac"))])
@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize(("kind", "classes"), [(SVC, 2), (SVC, 3), (NuSVC, 5)])
def test_rbf_classifiers(kind, classes, probability, names):
    (x, y), (queries, _) = data(200, 6, classes), data(80, 6, classes)
    machine = kind(probability=probability, random_state=0).fit(x.astype("f8"), names[y])
    model = to_onnx(machine, x, options={"zipmap": False})
    (labels, scores), expected = run(model, queries, "cdist.f32"), stock(model, queries)
    assert list(labels) == list(expected[0]) == list(machine.predict(queries.astype("f8")))
    np.testing.assert_allclose(scores, expected[1], atol=2e-5, strict=True)
    if probability:
        np.testing.assert_allclose(scores, machine.predict_proba(queries), atol=1e-4)
    assert run(model, queries[:0], "cdist.f32")[1].shape == (0, scores.shape[1])


@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_a_lone_machine_with_other_inputs_and_no_standard_opset(dtype, tmp_path):
    x, y = data(90, 4)
    (node,) = (n for n in to_onnx(SVC().fit(x, y), x).graph.node if "SVM" in n.op_type)
    given = helper.make_tensor_value_info(
        "X", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [4]
    )
    outputs = list(map(helper.make_tensor_value_info, node.output, (7, 1), (None, None)))
    graph = helper.make_graph([node], "g", [given], outputs)
    opsets = [helper.make_opsetid("ai.onnx.ml", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    onnx.save(ow.optimize(model), tmp_path / "saved.onnx")
    row = x[0].astype(dtype)
    for source in (model, tmp_path / "saved.onnx"):
        for mine, theirs in zip(run(source, row, "cdist.f32"), stock(model, row), strict=True):
            np.testing.assert_allclose(mine, theirs, atol=1e-5, strict=True)


def test_other_machines_stay_with_onnxruntime():
    x, y = data(400, 2, 40)
    for machine, reason in ((SVC(kernel="poly"), "kernel"), (SVC(), "with 40 classes")):
        model = to_onnx(machine.fit(x, y), x, options={"zipmap": False})
        session = ow.Session(model)
        assert reason in session.explain().where(op_type="SVMClassifier")[0].reason
        assert np.array_equal(session.run(None, {"X": x})[0], stock(model, x)[0])


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("count", [300, 40_000])
def test_cosine_neighbours_of_nearly_parallel_rows(count, opset):
    x, queries = data(count, 24, offset=3000)[0], data(40, 24, offset=3000)[0]
    fitted = KNeighborsRegressor(1, metric="cosine").fit(x.astype("f8"), np.arange(count) * 1.0)
    model, expected = to_onnx(fitted, x, target_opset=opset), fitted.predict(queries.astype("f8"))
    assert np.array_equal(run(model, queries, "knn.f32")[0].ravel(), expected)
    assert (stock(model, queries)[0].ravel() != expected).mean() > 0.5


def test_a_cosine_with_another_constant_is_left_alone():
    x, y = data(30, 5)
    model = to_onnx(KNeighborsRegressor(1, metric="cosine").fit(x, y), x)
    (row,) = ow.fuse(changed(model, "Su_Subcst", lambda one: one + 1)).report
    assert not row.fused
    assert "where the cosine distance has 1" in row.reason


def test_imputer_far_from_the_origin():
    x = np.array([[8192, 10], [8193, 20], [8194, 30]], "f4")
    model = to_onnx(KNNImputer(n_neighbors=1).fit(x), x)
    assert run(model, np.array([[8193, np.nan]], "f4"), "cdist.f32")[0].tolist() == [[8193, 20]]


@pytest.mark.parametrize("count", [60, 60_000])
def test_imputer_with_gaps_on_both_sides(count):
    x, queries = data(count, 6, offset=5000)[0], data(25, 6, offset=5000)[0]
    x[::7, 1] = x[::5, 4] = queries[::2, 0] = queries[::3, 4] = np.nan
    fitted = KNNImputer(n_neighbors=3).fit(x.astype("f8") - 5000)
    model = to_onnx(KNNImputer(n_neighbors=3).fit(x), x)
    expected = fitted.transform(queries.astype("f8") - 5000) + 5000
    np.testing.assert_allclose(run(model, queries, "cdist.f32")[0], expected, rtol=3e-7)
    complete = np.nan_to_num(queries)
    np.testing.assert_array_equal(ow.Session(model).run(None, {"X": complete})[0], complete)


@pytest.mark.parametrize("opener", [ow.Session, ow.InferenceSession])
@pytest.mark.parametrize("options", [{}, {"optim": "cdist"}])
@pytest.mark.parametrize("kind", [KNeighborsRegressor, KNeighborsClassifier])
def test_distance_weights_keep_their_meaning_with_a_warning(kind, options, opener):
    (x, y), (queries, _) = data(60, 4), data(20, 4)
    uniform = kind(3).fit(x, y)
    model = to_onnx(kind(3, weights="distance").fit(x, y), x, options=options)
    with pytest.warns(UserWarning, match="weights='distance'"):
        session = opener(model.SerializeToString())
    np.testing.assert_allclose(
        session.run(None, {"X": queries})[0].ravel(), uniform.predict(queries), atol=1e-6
    )
    with warnings.catch_warnings(action="error"):
        opener(to_onnx(uniform, x, options=options).SerializeToString()).explain()
