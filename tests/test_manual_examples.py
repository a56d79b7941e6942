"""The examples in the pages on graphs, gradients and new operators run as they are written."""

import re
from pathlib import Path

import pytest

import opwright as ow
from opwright.registry import store


@pytest.mark.parametrize("page", ["extending", "gradients", "graphs"])
def test_examples_run(page, monkeypatch):
    ow.operators()
    monkeypatch.setattr(store, "_operators", dict(store._operators))
    text = (Path(__file__).parent.parent / "docs" / f"{page}.md").read_text()
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    assert "assert " in code
    exec(code, {})
