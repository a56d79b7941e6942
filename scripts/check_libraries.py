"""Runs Optimum and sentence-transformers with and without `patch_onnxruntime`, and compares.

pip install "optimum-onnx[onnxruntime]" sentence-transformers
"""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction
from sentence_transformers import SentenceTransformer
from transformers import AutoTokenizer

import opwright as ow
from opwright.measure.minilm import REPOSITORY, sentences

DECODER = "distilbert/distilgpt2"


def encode() -> Any:
    model = ORTModelForFeatureExtraction.from_pretrained(
        REPOSITORY, subfolder="onnx", file_name="model.onnx"
    )
    tokens = AutoTokenizer.from_pretrained(REPOSITORY)(
        sentences(), padding=True, return_tensors="np"
    )
    # At padded places ONNX Runtime differs from itself by 2e-5, with its optimiser and without.
    return model(**tokens).last_hidden_state[tokens["attention_mask"] == 1]


def generate(folder: str) -> Any:
    prompt = AutoTokenizer.from_pretrained(DECODER)("The river floods", return_tensors="pt")
    model = ORTModelForCausalLM.from_pretrained(folder, use_cache=True)
    return model.generate(**prompt, max_new_tokens=20, do_sample=False).numpy()


def embed() -> Any:
    options = {"file_name": "onnx/model.onnx"}
    return SentenceTransformer(REPOSITORY, backend="onnx", model_kwargs=options).encode(sentences())


def check(name: str, job: Callable[[], Any]) -> None:
    stock, before = job(), ow.kernel_usage()
    with ow.patch_onnxruntime():
        ours = job()
    used = ow.kernel_usage() - before
    np.testing.assert_allclose(ours, stock, rtol=0, atol=1e-5, err_msg=name)
    if not any(kernel.startswith("attention") for kernel in used):
        raise SystemExit(f"{name} did not run on opwright's attention: {dict(used)}")
    print(f"{name}: within {np.abs(ours - stock).max():.1e}, on {dict(used)}")


if __name__ == "__main__":
    check("Optimum, an encoder", encode)
    with tempfile.TemporaryDirectory() as exported:
        ORTModelForCausalLM.from_pretrained(DECODER, export=True).save_pretrained(exported)
        check("Optimum, generate with a cache", partial(generate, exported))
    check("sentence-transformers", embed)
