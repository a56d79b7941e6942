"""Random models give what ONNX Runtime gives with its optimiser off, by every way of running them.

OPWRIGHT_RANDOM_MODELS sets how many are tried.
"""

import os
from collections import Counter

import numpy as np
import onnxruntime as ort
import pytest
from support.contracts import BEST
from support.models import stock_session
from support.random_graphs import HALF, sample

import opwright as ow
from opwright.dtypes import epsilon

SEEDS = range(int(os.environ.get("OPWRIGHT_RANDOM_MODELS", "150")))
BATCHES = [SEEDS[start : start + 25] for start in range(0, len(SEEDS), 25)]


def exactly(options):
    """By default ONNX Runtime rounds to int8 what it multiplies by quantised weights."""
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")


def session(model, **options):
    return ow.Session(model, threads=1, configure=exactly, **options)


def stock(model):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.register_custom_ops_library(ow.library_path())
    exactly(options)
    return ort.InferenceSession(model.SerializeToString(), options)


def staged(model):
    with (
        ow.register_backend("numpy", "Abs", ["float32"], np.abs),
        ow.register_backend("numpy", "Tanh", ["float32"], np.tanh),
        ow.register_backend("numpy", "Neg", ["float32"], np.negative),
    ):
        return session(model)


WAYS = {
    "session": session,
    "scalar": lambda model: session(model, isa="scalar"),
    "staged": staged,
    "optimize": lambda model: stock(ow.optimize(model)),
    "optimize, reopened": lambda model: session(ow.optimize(model)),
    "fuse": lambda model: session(ow.fuse(model).model),
    "expand": lambda model: session(ow.expand(ow.fuse(model).model)),
}


def check(seed):
    case = sample(seed)
    wide = {name: array.astype("float32") for name, array in case.feeds.items()}
    expected = stock_session(case.twin, optimise=False).run(None, wide)
    plans = set()
    for way, open_model in WAYS.items():
        if way == "expand" and not case.standard:
            continue
        opened = open_model(case.model)
        plans.add(getattr(opened, "plan", "stock"))
        results = opened.run(None, case.feeds)
        for got, want, declared in zip(results, expected, case.model.graph.output, strict=True):
            half = declared.type.tensor_type.elem_type == HALF
            label = f"seed {seed}, {way}, output {declared.name}"
            assert (got.shape, got.dtype) == (want.shape, "float16" if half else "float32"), label
            np.testing.assert_allclose(
                got.astype("float32"),
                want,
                rtol=0.51 * epsilon("float16") if half else 0,  # the one rounding
                atol=(3e-2 if case.coarse else 2e-5) * max(1, np.abs(want).max()),
                err_msg=label,
            )
    return plans


@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"from {seeds[0]}")
def test_random_models(seeds):
    plans = Counter(plan for seed in seeds for plan in check(seed))
    assert plans["hosted"] and plans["stock"]


def test_the_first_models_reach_every_plan():
    plans = {staged(sample(seed).model).plan for seed in range(60)}
    assert plans >= {"hosted", "staged", *(["direct"] if BEST != "scalar" else [])}
