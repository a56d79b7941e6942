"""The sentence encoder that the benchmarks and the notebooks use."""

import shutil
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from opwright.dtypes import Array
from opwright.measure.optional import Unavailable, require

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
INT8_FILE = "onnx/model_quantized.onnx"


def download(file: str = FILE) -> Path:
    """One of the model's files, from the local cache of Hugging Face's client if it is there."""
    fetch = partial(require("huggingface_hub", "lab").hf_hub_download, REPOSITORY, file)
    try:
        try:
            return Path(fetch(local_files_only=True))
        except FileNotFoundError:
            return Path(fetch())
    except Exception as error:  # the client's errors have no common base
        raise Unavailable(
            f"{REPOSITORY} cannot be downloaded; is there a network? ({type(error).__name__})"
        ) from None


def sentences() -> list[str]:
    """32 ordinary English ones, of many lengths."""
    return Path(__file__).with_name("sentences.txt").read_text().splitlines()


def sentence_feeds() -> dict[str, Array]:
    return tokenize(sentences())


@cache
def _encoder() -> Callable[[list[str]], Any]:
    tokenizer = require("tokenizers", "lab").Tokenizer.from_file(str(download("tokenizer.json")))
    if hasattr(tokenizer, "compile"):  # from version 1 on
        return partial(tokenizer.compile().encode_batch, padding=None)
    tokenizer.no_padding()
    return partial(tokenizer.encode_batch)


def tokenize(texts: Sequence[str]) -> dict[str, Array]:
    """MiniLM's feeds, padded to the longest text."""
    encoded = _encoder()(list(texts))
    rows = [row.ids for row in encoded]
    mask = np.arange(max(map(len, rows))) < np.array([[len(row)] for row in rows])
    tokens = np.zeros(mask.shape, "int64")
    tokens[mask] = np.concatenate(rows)
    return {
        "input_ids": tokens,
        "attention_mask": mask.astype("int64"),
        "token_type_ids": 0 * tokens,
    }


def copy_to(folder: Path) -> Path:
    """The model and its tokenizer, side by side, as embedding libraries expect them."""
    for file in (
        FILE,
        "config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        shutil.copyfile(download(file), folder / Path(file).name)
    return folder
