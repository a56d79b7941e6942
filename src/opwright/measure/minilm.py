"""The sentence encoder that the benchmarks and the notebooks use."""

from functools import partial
from pathlib import Path

from opwright.measure.optional import Unavailable, require

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"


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
