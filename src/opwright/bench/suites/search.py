"""An `Index` beside the exact searches that people use, and support vector machines."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

import opwright
from opwright.bench.accuracy import Accuracy, excess, tolerances
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest, Workload
from opwright.dtypes import Array
from opwright.graph.source import read_source
from opwright.measure.difference import gaps, largest_gap
from opwright.measure.optional import Unavailable, require
from opwright.measure.stock import ONNXRUNTIME, OURS, open_stock, stock_run
from opwright.measure.timing import Call
from opwright.runtime.session import Session

_POINTS, _FEATURES, _K, _CHECKED = 100_000, 384, 10, 16
_SCAN, _PRODUCT = "opwright knn", "NumPy's product"
_SVM_QUERIES, _SVM_SHAPE = 256, (1400, 64)


def workloads() -> Iterator[Workload]:
    for kind in ("unit", "duplicates"):
        for queries in (1, 256):
            name = f"{kind}-{queries}x{_POINTS}x{_FEATURES}-k{_K}"
            yield Workload("index", name, "float32", partial(_index_contest, kind, queries))
    for machine in ("SVR", "SVC", "OneClassSVM"):
        yield Workload("svm", machine, "float32", partial(_svm_contest, machine))


def _rows(kind: str, count: int, rng: np.random.Generator) -> Array:
    """Random unit vectors, or near copies of five of them, which no code can tell apart."""
    rows = rng.standard_normal((count, _FEATURES), "float32")
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    if kind == "duplicates":
        rows = rows[rng.integers(5, size=count)] + rows * np.float32(1e-3)
    return rows


@contextmanager
def _index_contest(kind: str, count: int, settings: Settings) -> Iterator[Contest]:
    queries, points = np.split(
        _rows(kind, count + _POINTS, np.random.default_rng(settings.seed)), [count]
    )
    threads, started = settings.threads, perf_counter()
    index = opwright.Index(points, threads=threads, isa=settings.isa)
    notes = [
        f"built in {perf_counter() - started:.2f} s; "
        f"{index.nbytes / points.nbytes:.2f} times the points' memory"
    ]
    calls: dict[str, Call] = {
        OURS: partial(index.search, queries, _K, threads),
        _SCAN: partial(opwright.knn, queries, points, _K, threads=threads, isa=settings.isa),
    }
    with ExitStack() as stack:
        if kind == "unit":
            stack.enter_context(require("threadpoolctl", "lab").threadpool_limits(threads))
            products = np.empty((count, _POINTS), "float32")
            calls[_PRODUCT] = partial(np.matmul, queries, points.T, out=products)
            try:
                faiss = require("faiss", "peers")
                stack.callback(faiss.omp_set_num_threads, faiss.omp_get_max_threads())
                faiss.omp_set_num_threads(threads)
                flat = faiss.IndexFlatL2(_FEATURES)
                flat.add(points)
                calls["faiss"] = partial(flat.search, queries, _K)
            except Unavailable as reason:
                notes.append(str(reason))
        yield Contest(
            calls=calls,
            peers=tuple(name for name in calls if name not in (OURS, _SCAN)) or (_SCAN,),
            judge=partial(_judge_index, queries[:_CHECKED], points),
            shapes=(queries.shape, points.shape),
            kernel="knn.f32",
            gated=kind == "unit",
            notes=tuple(notes),
        )


def _judge_index(
    queries: Array, points: Array, answers: Mapping[str, Any], peer: str | None
) -> Accuracy:
    exact = opwright.knn(queries.astype("float64"), points, _K)[0]
    values, indices = (part[: len(queries)] for part in answers[OURS])
    found = np.linalg.norm(points[indices] - queries[:, None].astype("float64"), axis=2)
    allowed = (_FEATURES + 2) * np.finfo("float32").eps * exact
    return Accuracy(
        truth=f"a full scan in float64, on {len(queries)} queries",
        errors={OURS: largest_gap(values, exact)},
        tolerance="the operator's contract",
        mismatches=(
            *excess(gaps(values, exact), allowed, "are wrong"),
            *excess(gaps(found, exact), 2 * allowed, "belong to other points"),
        ),
    )


@contextmanager
def _svm_contest(name: str, settings: Settings) -> Iterator[Contest]:
    """On noise, nearly every point becomes a support vector."""
    rng = np.random.default_rng(settings.seed)
    points = rng.standard_normal(_SVM_SHAPE, "float32")
    feeds = {"X": rng.standard_normal((_SVM_QUERIES, _SVM_SHAPE[1]), "float32")}
    options = {"SVR": {"epsilon": 1e-3}, "SVC": {}, "OneClassSVM": {"nu": 0.99}}[name]
    machine = getattr(require("sklearn.svm", "lab"), name)(**options)
    machine.fit(points, rng.integers(3, size=len(points)))
    plain = {"zipmap": False} if name == "SVC" else None
    source = read_source(require("skl2onnx", "lab").to_onnx(machine, points[:1], options=plain))
    session = Session(source.data, settings.threads, settings.isa, tuning=settings.tuning)
    stock = stock_run(open_stock(source, settings.threads, session.plan), feeds)

    def judge(answers: Mapping[str, Any], peer: str | None) -> Accuracy:
        exact = machine.predict(feeds["X"].astype("float64"))
        rtol, atol = tolerances("float32", settings)
        apart = gaps(answers[OURS][0].ravel(), exact)
        return Accuracy(
            truth="scikit-learn's predictions in float64",
            errors={n: largest_gap(answer[0].ravel(), exact) for n, answer in answers.items()},
            max_difference=largest_gap(answers[OURS][-1], answers[ONNXRUNTIME][-1]),
            tolerance=f"rtol={rtol:g}, atol={atol:g}",
            mismatches=tuple(excess(apart, atol + rtol * np.abs(exact), "are wrong")),
        )

    yield Contest(
        calls={OURS: partial(session.run, None, feeds), ONNXRUNTIME: stock},
        peers=(ONNXRUNTIME,),
        judge=judge,
        shapes=(feeds["X"].shape, machine.support_vectors_.shape),
        session=session,
        kernel="cdist.f32",
        peer_model=(source, feeds),
    )
