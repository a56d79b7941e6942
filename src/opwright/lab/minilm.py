"""The one download that the notebooks use."""

from dataclasses import dataclass
from pathlib import Path

from opwright.measure.minilm import REPOSITORY, download
from opwright.measure.optional import Unavailable


@dataclass(frozen=True, repr=False)
class MiniLM:
    """False if the files could not be had, and displays why."""

    model: Path | None = None
    tokenizer: Path | None = None
    problem: str | None = None

    def __bool__(self) -> bool:
        return self.problem is None

    def __repr__(self) -> str:
        if self.problem:
            return f"MiniLM is not available, so what needs it is skipped: {self.problem}"
        return f"MiniLM is ready ({REPOSITORY})."


def fetch_minilm() -> MiniLM:
    """The sentence encoder's model and tokenizer files, from Hugging Face or its local cache."""
    try:
        return MiniLM(download(), download("tokenizer.json"))
    except Unavailable as reason:
        return MiniLM(problem=str(reason))
