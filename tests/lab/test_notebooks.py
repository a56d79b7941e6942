"""The saved notebooks, and what nbval masks in them. `pytest --nbval` runs them."""

import re
import runpy
from pathlib import Path

import huggingface_hub
import nbformat
import pytest
from nbval.plugin import get_sanitize_patterns

from opwright import lab

ROOT = Path(__file__).parents[2]
NOTEBOOKS = [*sorted(ROOT.glob("notebooks/*.ipynb")), *sorted(ROOT.glob("gallery/*.ipynb"))]
MASKS = get_sanitize_patterns((ROOT / "notebooks" / "sanitize.cfg").read_text("utf-8"))


def masked(text):
    for pattern, replacement in MASKS:
        text = re.sub(pattern, replacement, text)
    return text


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_outputs_that_read_without_a_kernel(path):
    cells = nbformat.read(path, 4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    shown = [output.get("data", {}) for cell in code for output in cell.outputs]
    assert any("image/png" in data for data in shown)
    text = path.read_text("utf-8")
    assert not re.search(r"widget-view|did not work|stderr|nbval.(ignore|skip)", text, re.I)
    in_view = (cell for cell in code if not cell.metadata.get("jupyter", {}).get("source_hidden"))
    assert not any(re.search(r"^ *(assert|if minilm)\b", cell.source, re.M) for cell in in_view)
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert all((path.parent / link).exists() for link in re.findall(r"\]\(([^)#]+)", prose))


def test_the_gallerys_index_is_up_to_date():
    page = runpy.run_path(ROOT / "scripts" / "build_notebooks.py")["index_page"]()
    assert (ROOT / "gallery" / "README.md").read_text("utf-8") == page
    thumbnails = re.findall(r"thumbnails/\w+\.png", page)
    assert len(thumbnails) == len(list(ROOT.glob("gallery/*.ipynb")))
    assert all((ROOT / "gallery" / name).exists() for name in thumbnails)


@pytest.mark.parametrize(
    ("here", "there"),
    [
        ("cdist.f32.avx2  simd", "cdist.f32.avx512_bf16     simd"),
        ("<td>knn.f32.avx2</td>", "<td>knn.f32.neon</td>"),
        ("5-NN (AMD EPYC, avx2, 1 thread)", "5-NN (Intel(R) Xeon(R), v4, avx512, 16 threads)"),
        ("opwright  260 µs  1.28 ms  41", "opwright     1 s  1e+03 µs  5"),
        ("label  onnxruntime  85 of 200 differ", "label  onnxruntime  identical"),
        ("1.64× ORT's speed, within 2.9e-06", "10.07× ORT's speed, within 0.0e+00"),
    ],
)
def test_what_depends_on_the_machine_is_masked(here, there):
    assert masked(here) == masked(there)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("array([[1.]], dtype=float32)", "array([[0.]], dtype=float32)"),
        ("Counter({'cdist.f32.avx2': 1})", "Counter({'cdist.f64.avx2': 1})"),
        ("n  CDist  native  cdist.f32.avx2", "n  CDist  onnxruntime  cdist.f32.avx2"),
        ("add_gelu  Mul_1  no", "add_gelu  Mul_1  yes"),
        ("Peak: 4,384,000 bytes", "Peak: 4,385,000 bytes"),
        ("Explorer: Latency.", "Explorer: Latency. That did not work: no."),
    ],
)
def test_results_are_not(right, wrong):
    assert masked(right) != masked(wrong)


def test_without_a_network_minilm_says_so(monkeypatch):
    def offline(*arguments, **keywords):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    minilm = lab.fetch_minilm()
    assert not minilm and "is there a network?" in repr(minilm)
    with pytest.raises(Exception, match="is there a network"):
        lab.fetch_minilm(required=True)
    assert masked(repr(minilm)) == masked("MiniLM is ready.")
