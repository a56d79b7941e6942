"""Nearest neighbours as people run them: scikit-learn's exports, its own search, and faiss."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

import opwright
from opwright.bench.accuracy import Accuracy, excess, judge_case, tolerances
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest, Workload
from opwright.domains.ai_opwright.nearest_neighbors.cases import knn_case
from opwright.domains.ai_opwright.nearest_neighbors.reference import reference
from opwright.dtypes import Array
from opwright.graph.source import read_source
from opwright.measure.difference import difference, gaps, largest_gap
from opwright.measure.memory import added_memory
from opwright.measure.optional import Unavailable, require
from opwright.measure.stock import ONNXRUNTIME, OURS, open_stock, stock_run
from opwright.measure.timing import Call
from opwright.registry import store
from opwright.registry.backends import DOMAIN
from opwright.runtime.session import Session

_DIGITS_POINTS, _DIGITS_K = 1347, 5
_SEARCHES = (
    (1000, 100_000, 128, 10),
    (1, 100_000, 128, 10),
    (1, 100_000, 128, 10_000),
    (1, 1_000_000, 128, 100_000),
)

Shape = tuple[int, int, int, int]
"""Queries, points, features and k."""


def workloads() -> Iterator[Workload]:
    for export in ("default", "cdist"):
        yield Workload("knn", f"digits-{export}", "float32", partial(_digits_contest, export))
    for shape in _SEARCHES:
        name = f"arrays-{knn_case(*shape, 'float32').name}"
        yield Workload("knn", name, "float32", partial(search_contest, shape))


@contextmanager
def _digits_contest(export: str, settings: Settings) -> Iterator[Contest]:
    images, labels = require("sklearn.datasets", "lab").load_digits(return_X_y=True)
    points, queries = np.split(images.astype("float32"), [_DIGITS_POINTS])
    classifier = require("sklearn.neighbors", "lab").KNeighborsClassifier(_DIGITS_K)
    classifier.fit(points, labels[:_DIGITS_POINTS])
    to_onnx = partial(require("skl2onnx", "lab").to_onnx, classifier, points[:1])
    sources = {
        "default": read_source(to_onnx()),
        "cdist": read_source(to_onnx(options={"optim": "cdist"})),
    }
    feeds = {"X": queries}
    session = Session(sources[export].data, settings.threads, settings.isa, tuning=settings.tuning)
    calls: dict[str, Call] = {OURS: partial(session.run, None, feeds)}
    for name in dict.fromkeys((export, "cdist")):
        peer = ONNXRUNTIME if name == export else f"{ONNXRUNTIME} on the cdist export"
        calls[peer] = stock_run(open_stock(sources[name], settings.threads, session.plan), feeds)
    yield Contest(
        calls=calls,
        peers=(ONNXRUNTIME,),
        judge=partial(_judge_votes, queries, points, labels, settings),
        shapes=(queries.shape, points.shape),
        session=session,
        kernel="knn.f32",
        peer_model=(sources[export], feeds),
        multiply_adds=len(queries) * points.size,
    )


def _judge_votes(
    queries: Array,
    points: Array,
    labels: Array,
    settings: Settings,
    answers: Mapping[str, Any],
    peer: str | None,
) -> Accuracy:
    votes = labels[reference(queries, points, _DIGITS_K)[1]]
    exact = (votes[..., None] == np.unique(labels)).mean(axis=1)
    shares = {
        name: np.array([[row[label] for label in sorted(row)] for row in answer[1]])
        for name, answer in answers.items()
    }
    rtol, atol = tolerances("float32", settings)
    mismatches = excess(gaps(shares[OURS], exact), atol + rtol * exact, "are wrong")
    if (wrong := difference(answers[OURS][0], exact.argmax(axis=1))).changed:
        mismatches.append(f"labels are wrong: {wrong}")
    return Accuracy(
        truth="the vote of the neighbours found in float64, on every value",
        errors={name: largest_gap(share, exact) for name, share in shares.items()},
        max_difference=largest_gap(shares[OURS], shares[ONNXRUNTIME]),
        tolerance=f"the true labels, and probabilities within rtol={rtol:g}, atol={atol:g}",
        mismatches=tuple(mismatches),
    )


@contextmanager
def search_contest(shape: Shape, settings: Settings) -> Iterator[Contest]:
    inputs = _points(shape, settings.seed)
    calls, notes = {}, []
    with ExitStack() as stack:
        for name in (OURS, "scikit-learn", "faiss"):
            try:
                calls[name] = _searcher(name, *inputs, shape[-1], settings, stack)
            except Unavailable as reason:
                notes.append(str(reason))
        case = knn_case(*shape, "float32")
        operator = store.find_operator(DOMAIN, "NearestNeighbors")
        assert operator is not None

        def judge(answers: Mapping[str, Any], peer: str | None) -> Accuracy:
            # faiss returns squared distances.
            rooted = {n: (np.sqrt(d) if n == "faiss" else d, i) for n, (d, i) in answers.items()}
            return judge_case(operator, case, inputs, settings, rooted, peer)

        isa = settings.isa or opwright.cpu_info().isas[-1]
        setups = {name: partial(_fresh_searcher, name, shape, settings) for name in calls}
        yield Contest(
            calls=calls,
            peers=tuple(name for name in calls if name != OURS),
            judge=judge,
            shapes=tuple(array.shape for array in inputs),
            kernel=f"knn.f32.{isa.removesuffix('_bf16')}",
            multiply_adds=case.multiply_adds,
            bytes_moved=sum(array.nbytes for array in inputs),
            memory=added_memory(setups, peak=True) if shape[0] > 1 else {},
            notes=tuple(notes),
        )


def _points(shape: Shape, seed: int) -> tuple[Array, Array]:
    """With no wider temporary, whose pages would count towards the peak of memory."""
    rng, (queries, points, features, _) = np.random.default_rng(seed), shape
    return (
        rng.standard_normal((queries, features), "float32"),
        rng.standard_normal((points, features), "float32"),
    )


def _fresh_searcher(name: str, shape: Shape, settings: Settings) -> Call:
    return _searcher(name, *_points(shape, settings.seed), shape[-1], settings, ExitStack())


def _searcher(
    name: str, queries: Array, points: Array, k: int, settings: Settings, stack: ExitStack
) -> Call:
    """``stack`` undoes the limits on threads."""
    threads = settings.threads
    if name == OURS:
        options: dict[str, Any] = {"isa": settings.isa, "tuning": settings.tuning or None}
        return partial(opwright.knn, queries, points, k, threads=threads, **options)
    if name == "faiss":
        faiss = require("faiss", "peers")
        stack.callback(faiss.omp_set_num_threads, faiss.omp_get_max_threads())
        faiss.omp_set_num_threads(threads)
        return partial(faiss.knn, queries, points, k)
    search = require("sklearn.neighbors", "lab").NearestNeighbors(n_neighbors=k, algorithm="brute")
    stack.enter_context(require("threadpoolctl", "lab").threadpool_limits(threads))
    return partial(search.fit(points).kneighbors, queries)
