"""The one download that the notebooks use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from opwright.dtypes import Array
from opwright.measure.minilm import REPOSITORY, copy_to, download, tokenize
from opwright.measure.optional import Unavailable


@dataclass(frozen=True, repr=False)
class MiniLM:
    """False if the files could not be had, and displays why."""

    model: Path | None = None
    tokenizer: Path | None = None
    problem: str | None = None

    def __bool__(self) -> bool:
        return self.problem is None

    def tokenize(self, sentences: Sequence[str]) -> dict[str, Array]:
        """The model's feeds, padded to the longest sentence."""
        return tokenize(sentences)

    def copy_to(self, folder: str | os.PathLike[str]) -> str:
        """Put the files side by side, as embedding libraries expect them."""
        return str(copy_to(Path(folder)))

    def __repr__(self) -> str:
        if self.problem:
            return f"MiniLM is not available, so what needs it is skipped: {self.problem}"
        return f"MiniLM is ready ({REPOSITORY})."


def fetch_minilm(*, required: bool = False) -> MiniLM:
    """The sentence encoder's model and tokenizer files, from Hugging Face or its local cache.

    Without them the result is false, or if ``required``, the error says why.
    """
    try:
        return MiniLM(download(), download("tokenizer.json"))
    except Unavailable as reason:
        if required:
            raise
        return MiniLM(problem=str(reason))
