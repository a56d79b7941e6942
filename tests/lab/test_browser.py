"""The explorers in JupyterLab, in a real browser, all on the loopback interface."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from support import transformers

from opwright import lab

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

PATIENCE = 120  # seconds, for a loaded machine
MODEL = str(transformers.path_of("bert_sdpa_legacy_op17"))
SMALL = str(Path(MODEL).parents[1] / "models/skl_knn_classifier_latlon_cdist_float32.onnx")


@pytest.fixture
def jupyterlab(tmp_path):
    """Serves ``tmp_path`` with none of the user's settings, and gives the address of a file."""
    token = secrets.token_hex()
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    private = {name: str(tmp_path / f".{name}") for name in folders}
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--expose-app-in-browser"),
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    log = tmp_path / ".log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=tmp_path,
            env={**os.environ, **private, "JUPYTER_TOKEN": token},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        [details] = tmp_path.glob(".JUPYTER_RUNTIME_DIR/jpserver-*.json")
        port = json.loads(details.read_text())["port"]
        yield lambda name: f"http://127.0.0.1:{port}/lab/tree/{name}?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


@pytest.fixture
def page():
    local_only = [
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=local_only)
        page = browser.new_page(viewport={"width": 1400, "height": 9000})
        page.set_default_timeout(1000 * PATIENCE)
        yield page
        browser.close()


def run_all_cells(page):
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status == 'idle'")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => {})")


def drag_the_slider(page, area):
    track = area.locator(".noUi-base")
    end = {"x": track.bounding_box()["width"] - 2, "y": 1}
    area.locator(".noUi-handle").drag_to(track, target_position=end)


def choosing(name, **option):
    return lambda page, area: area.get_by_label(name, exact=True).select_option(**option)


def typing(label, text):
    def act(page, area):
        area.get_by_label(label, exact=True).fill(text)
        page.keyboard.press("Enter")

    return act


# For each explorer: its cell, what a user does, and some text that then appears.
DRIVES = [
    ("lab.accuracy_explorer('cdist')", drag_the_slider, "6.0"),
    ("lab.latency_explorer()", choosing("operator", label="BiasGelu"), "bias_gelu.f32"),
    ("lab.schema_explorer()", choosing("operator", label="BiasGelu"), "Gelu"),
    (f"lab.route_explorer({SMALL!r})", choosing("ISA", label="scalar"), "knn.f32.scalar"),
    ("lab.profile_explorer()", typing("model", MODEL), "Advice:"),
    (f"lab.trace_explorer({MODEL!r})", choosing("value", index=3), "worst of"),
    (f"lab.tradeoff_explorer({MODEL!r})", typing("budget", "0.5"), "Within a budget of 0.5"),
    ("lab.explore(lambda n: f'{n * n} cells', n=[2, 7])", choosing("n", label="7"), "49 cells"),
]


def test_every_explorer_answers_its_controls(jupyterlab, page, tmp_path):
    assert all(
        any(name in cell for cell, *_ in DRIVES) for name in lab.__all__ if "explore" in name
    )
    sources = ["from opwright import lab", *(cell for cell, *_ in DRIVES)]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "explorers.ipynb")
    page.goto(jupyterlab("explorers.ipynb"))
    run_all_cells(page)
    page.get_by_text("4 cells").wait_for()

    for index, (cell, act, text) in enumerate(DRIVES, 1):
        area = page.locator(".jp-Cell-outputArea").nth(index)
        results = area.locator(".widget-vbox .widget-vbox")
        before = [results.element_handle(), results.inner_html()]
        act(page, area)
        page.wait_for_function(
            "([part, was]) => part.innerHTML != was && part.childElementCount", arg=before
        )
        playwright.expect(area).to_contain_text(text, timeout=1000 * PATIENCE)
        assert not area.get_by_role("alert").count(), cell
        for picture in area.locator("img.widget-image").all():
            assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
