"""A file that ONNX Runtime has optimised runs on the same kernels as the export did."""

import onnxruntime as ort
import pytest
from support import transformers
from support.fusion import Snippet, assert_close, random
from support.lowering import assert_left, families, needs_vectors, runs_on

import opwright as ow

pytestmark = needs_vectors
DENSE = Snippet(
    'y = com.microsoft.FusedGemm<activation = "Relu", alpha = 0.5, beta = 2.0>(x, w, c)',
    {"x": random(5, 32)},
    {"w": random(32, 32) / 30, "c": random(32) / 9},
)
SCALED = Snippet(
    "y = com.microsoft.FusedMatMul<alpha = 0.5>(x, w)",
    {"x": random(2, 32, 32)},
    {"w": random(32, 32) / 30},
)


@pytest.mark.parametrize(
    "snippet",
    [
        DENSE,
        DENSE.but(("alpha", "transB = 1, alpha"), ("w, c", "w")),
        DENSE.but(("Relu", "Tanh")),
        SCALED,
        SCALED.but(("alpha", "transB = 1, alpha")),
        SCALED.but(("alpha", "transA = 1, alpha")),
    ],
)
def test_products_with_weights(snippet):
    assert runs_on(snippet) == {"gemm": 1}


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (DENSE.but(('"Relu"', '"LeakyRelu", activation_alpha = 0.1')), "is 'LeakyRelu'"),
        (SCALED.but(feeds={"x": random(32)}), "the axes that our product takes"),
    ],
)
def test_other_forms_stay_right_and_say_why(snippet, reason):
    assert_left(snippet, reason)


@pytest.mark.parametrize(
    "name", ["mpnet_eager_legacy_op14", "llama_sdpa_legacy_op17", "bert_first_eager_legacy_op17"]
)
def test_a_saved_transformer(name, tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    stock = ort.InferenceSession(transformers.path_of(name), options)
    plain, saved = (
        ow.Session(path, padding="skip")
        for path in (transformers.path_of(name), options.optimized_model_filepath)
    )
    assert families(saved)["attention"] == families(plain)["attention"] > 0
    assert "are skipped" in repr(saved.explain())
    feeds = transformers.feeds_with(name, transformers.MASKS["none"])
    assert_close(saved.run(None, feeds), stock.run(None, feeds))
