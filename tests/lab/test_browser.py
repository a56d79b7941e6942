"""An explorer in JupyterLab, in a real browser, all on the loopback interface."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time

import nbformat
import pytest

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")

PATIENCE = 120  # seconds, for a loaded machine
CELL = "from opwright import lab\nlab.accuracy_explorer('cdist')"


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
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(1000 * PATIENCE)
        yield page
        browser.close()


def run_all_cells(page):
    kernel = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
    page.wait_for_function(f"{kernel}?.status == 'idle'")
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => {})")


def pixels(picture):
    return picture.evaluate("""async image => {
        await image.decode();
        const canvas = document.createElement('canvas');
        [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
        canvas.getContext('2d').drawImage(image, 0, 0);
        return canvas.toDataURL();
    }""")


def test_dragging_a_slider_changes_the_plot(jupyterlab, page, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "explorer.ipynb")
    page.goto(jupyterlab("explorer.ipynb"))
    run_all_cells(page)

    picture, sentence = page.locator("img.widget-image"), page.get_by_text("Largest error at this")
    before, said = pixels(picture), sentence.inner_text()
    track = page.locator(".noUi-base")
    end = {"x": track.bounding_box()["width"] - 2, "y": 1}
    page.locator(".noUi-handle").drag_to(track, target_position=end)

    page.get_by_text(said).wait_for(state="detached")
    assert page.locator(".widget-readout").inner_text() == "6.0"
    assert float(sentence.inner_text().split()[-1].rstrip(".")) > 1  # ONNX Runtime's error
    assert pixels(picture) != before
