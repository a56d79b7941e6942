"""Models as skl2onnx and PyTorch wrote them, and fresh exports of further estimators."""

import numpy as np
import onnx
import pytest
from scipy.spatial.distance import cdist
from skl2onnx import to_onnx
from sklearn import cluster, gaussian_process, neighbors
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import exported
from support.fusion import assert_close, operators
from support.models import kernels_run, stock_session

import opwright as ow

HAS_VECTORS = ow.cpu_info().isas[-1] != "scalar"


def run(model, feeds):
    """The outputs, and the families of the kernels that computed them."""
    session = ow.Session(model)
    with kernels_run() as calls:
        outputs = session.run(None, feeds)
    assert set(calls) == {row.kernel for row in session.explain() if row.route == "native"}
    return outputs, {name.split(".")[0] for name in calls}


def family_for(name):
    if name.startswith("torch_linear"):
        if HAS_VECTORS:
            return "gemm"
        return None if "tanh" in name or "new" in name else "bias_gelu"
    if "cosine_wine_default" in name:
        return None
    return "knn" if name.startswith("skl_knn") else "cdist"


@pytest.mark.parametrize("name", exported.NAMES)
def test_stored_outputs_come_from_our_kernels(name):
    outputs, families = run(exported.path_of(name), exported.feeds_of(name))
    exported.assert_stored_outputs(name, outputs)
    assert family_for(name) is None or family_for(name) in families


@pytest.mark.parametrize("name", exported.NAMES)
def test_fused_model_is_valid_and_keeps_its_interface(name):
    model = onnx.load(exported.path_of(name))
    fused = ow.fuse(model).model
    onnx.checker.check_model(fused, full_check=True)
    assert list(fused.graph.input) == list(model.graph.input)
    assert list(fused.graph.output) == list(model.graph.output)
    assert {node.domain for node in fused.graph.node} <= {"", "ai.onnx.ml", "com.microsoft"}
    is_exact_gelu = "gelu" in name and "tanh" not in name and "new" not in name
    assert ("BiasGelu" in operators(fused)) == is_exact_gelu
    exported.assert_stored_outputs(name, ow.Session(fused).run(None, exported.feeds_of(name)))


KERNELS = gaussian_process.kernels
ESTIMATORS = {
    "classifier": (neighbors.KNeighborsClassifier(weights="distance"), "knn"),
    "regressor": (neighbors.KNeighborsRegressor(), "knn"),
    "manhattan": (neighbors.KNeighborsRegressor(p=1), "knn"),
    "minkowski": (neighbors.KNeighborsRegressor(p=1.5), "knn"),
    "sqeuclidean": (neighbors.KNeighborsRegressor(metric="sqeuclidean"), "knn"),
    "neighbours": (neighbors.NearestNeighbors(n_neighbors=4, radius=None), "knn"),
    "outliers": (neighbors.LocalOutlierFactor(5, novelty=True), "knn"),
    # ONNX Runtime rejects the index -1 that this export gives a point outside the radius.
    "radius": (neighbors.RadiusNeighborsRegressor(radius=20, weights="distance"), "cdist"),
    "process": (
        gaussian_process.GaussianProcessRegressor(KERNELS.Matern(), optimizer=None),
        "cdist",
    ),
    "kmeans": (cluster.KMeans(3, random_state=0), "cdist"),
    "minibatch": (cluster.MiniBatchKMeans(3, random_state=0), "cdist"),
    "pipeline": (make_pipeline(StandardScaler(), PCA(3), neighbors.KNeighborsRegressor()), "knn"),
}


@pytest.mark.parametrize(("opset", "dtype"), [(11, "float32"), (15, "float64"), (18, "float32")])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_fresh_export(name, opset, dtype):
    estimator, family = ESTIMATORS[name]
    points, queries = np.random.default_rng(0).standard_normal((2, 40, 5)).astype(dtype)
    estimator = clone(estimator).fit(points, (points[:, 0] > 0).astype(int))
    options = {"zipmap": False} if name == "classifier" else None
    model = to_onnx(estimator, points[:1], target_opset=opset, options=options)
    outputs, families = run(model, {"X": queries})
    assert families - {"gemm"} == {family}
    assert_close(outputs, stock_session(model, optimise=False).run(None, {"X": queries}))


def test_selection_before_opset_11():
    points, queries = np.random.default_rng(0).standard_normal((2, 40, 5)).astype("float32")
    estimator = neighbors.KNeighborsRegressor().fit(points, points[:, 0])
    [predicted], families = run(to_onnx(estimator, points[:1], target_opset=9), {"X": queries})
    assert families == {"knn"}
    np.testing.assert_allclose(predicted.ravel(), estimator.predict(queries), atol=1e-6)


@pytest.mark.parametrize("gemm", [True, False])
@pytest.mark.parametrize("fitted_in", ["float32", "float64"])
def test_kmeans_on_city_coordinates(fitted_in, gemm):
    places = np.random.default_rng(0).normal([48.857, 2.352], 0.02, (2000, 2)).astype("float32")
    kmeans = cluster.KMeans(12, random_state=0).fit(places.astype(fitted_in))
    model = to_onnx(kmeans, places[:1], target_opset=18, options={"gemm": gemm})
    exact = cdist(places, kmeans.cluster_centers_.astype("float32"))

    (labels, distances), families = run(model, {"X": places})
    assert families == {"cdist"}
    np.testing.assert_array_equal(labels, exact.argmin(axis=1))
    np.testing.assert_allclose(distances, exact, rtol=1e-6, equal_nan=False)
    unfused_labels, _ = stock_session(model).run(None, {"X": places})
    assert (unfused_labels != labels).any()
