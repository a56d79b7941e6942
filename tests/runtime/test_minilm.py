"""A real transformer, from Hugging Face."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnxruntime.transformers.float16 import convert_float_to_float16
from support.contracts import BEST
from support.models import kernels_run, stock_session

import opwright as ow
from opwright.measure import minilm


@pytest.fixture(scope="module")
def path():
    try:
        return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        pytest.skip(f"MiniLM needs the network: {type(error).__name__}")


@pytest.fixture(scope="module")
def feeds():
    tokens = np.random.default_rng(0).integers(1000, 20000, (3, 21))
    mask = (np.arange(21) < np.array([[21], [9], [15]])).astype("int64")
    return {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}


@pytest.fixture(scope="module")
def expected(path, feeds):
    return stock_session(path).run(None, feeds)[0]


def lowest_cosine(a, b):
    return ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


def test_our_bias_gelu_runs_in_all_six_layers(path, feeds, expected):
    session = ow.Session(path, disable=["gemm", "attention", "layer_norm"])
    with kernels_run() as calls:
        [result] = session.run(None, feeds)
    assert calls == {f"bias_gelu.f32.{BEST}": 6}
    np.testing.assert_allclose(result, expected, atol=1e-4, rtol=0)


@pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
def test_by_default_it_runs_in_the_epilogue_of_our_products(path, feeds, expected):
    session = ow.Session(path)
    with kernels_run() as calls:
        [result] = session.run(None, feeds)
    assert calls == {
        f"gemm.f32.{BEST}": 24,
        f"attention.f32.{BEST}": 6,
        f"layer_norm.f32.{BEST}": 13,
    }
    assert sum("Erf" in row.reason for row in session.explain().where(route="native")) == 6
    np.testing.assert_allclose(result, expected, atol=1e-5, rtol=0)


def test_float16_regains_onnxruntimes_fusions(path, feeds, expected, tmp_path):
    def save_what_runs(options):
        options.optimized_model_filepath = str(tmp_path / "ran.onnx")

    half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    [result] = ow.Session(half, disable=["layer_norm"], configure=save_what_runs).run(None, feeds)
    assert lowest_cosine(result, expected) > 0.99999
    graph = onnx.load(tmp_path / "ran.onnx").graph
    operators = [node.op_type for node in graph.node]
    assert sum(name.endswith("LayerNormalization") for name in operators) == 13
    assert operators.count("Cast") < 10
    table = max(graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert table.data_type == onnx.TensorProto.FLOAT16


@pytest.mark.skipif("avx512_bf16" not in ow.cpu_info().isas, reason="needs bfloat16 hardware")
def test_bf16_precision_keeps_every_token_close(path, feeds, expected):
    with kernels_run() as calls:
        [result] = ow.Session(path, precision="bf16").run(None, feeds)
    assert calls == {
        "gemm.bf16.avx512_bf16": 24,
        "attention.bf16.avx512_bf16": 6,
        "layer_norm.f32.avx512": 13,
    }
    assert lowest_cosine(result, expected) >= 0.9998


def test_every_size_is_known(path):
    memory = ow.peak_memory(path, {"batch_size": 64, "sequence_length": 512})
    assert not memory.unknown
    assert max(row.output_bytes for row in memory) == 64 * 12 * 512 * 512 * 4


@pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
def test_int8_embeds_real_sentences_closely_and_alone_as_in_a_batch(path):
    def embed(session, texts):
        feeds = minilm.tokenize(texts)
        sums = (session.run(None, feeds)[0] * feeds["attention_mask"][..., None]).sum(1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    texts, session = minilm.sentences(), ow.Session(path, precision="int8")
    together, exact = embed(session, texts), embed(stock_session(path), texts)
    assert 1 - np.vecdot(together, exact).mean() < 1.5e-3
    alone = np.concatenate([embed(session, [text]) for text in texts])
    np.testing.assert_allclose(alone, together, atol=1e-6)
