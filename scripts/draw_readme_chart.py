"""Draws the README's chart of MiniLM's speed against its accuracy. Run it on an idle machine."""

from pathlib import Path

import opwright as ow
from opwright.measure import minilm

CHART = Path(__file__).resolve().parent.parent / "docs/images/speed_and_accuracy.png"


def main() -> None:
    result = ow.tradeoffs(minilm.download(), minilm.sentence_feeds(), 1, memory=False, repeat=25)
    print(result)
    CHART.parent.mkdir(exist_ok=True)
    result.plot().savefig(CHART, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()
