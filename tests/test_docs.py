"""The manual's code runs, and its links lead somewhere."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=lambda page: page.name)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path):
    """In a process of its own, since a page may register operators."""
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    (tmp_path / "page.py").write_text(code_of(page))
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_the_install_without_onnxruntime_lists_every_other_dependency():
    def names(requirements):
        return {re.match(r"[\w-]+", requirement.strip('"'))[0] for requirement in requirements}

    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = re.search(r"^pip install (ipywidgets.*)", (ROOT / "docs/install.md").read_text(), re.M)
    assert names(listed[1].split()) == names(needed) - {"onnxruntime"}
