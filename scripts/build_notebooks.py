"""Runs the notebooks and saves them with their outputs, then rebuilds the gallery's index.

python scripts/build_notebooks.py [NOTEBOOK ...] [--index-only]
"""

import argparse
import base64
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image, ImageOps

ROOT = Path(__file__).resolve().parent.parent
GALLERY = ROOT / "gallery"
THUMBNAIL_SIZE = (480, 240)
METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
INDEX_HEADING = """\
# Gallery

Short, real jobs that answer one question each. The [tour](../docs/lab.md#the-tour) explains the
parts. `python scripts/build_notebooks.py --index-only` makes this page.

| | |
|---|---|
"""


def execute(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    NotebookClient(
        notebook,
        kernel_name="python3",
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            # Without its kernel a widget would show an error in place of its picture.
            data.pop("application/vnd.jupyter.widget-view+json", None)
            if "image/png" in data:
                picture = Image.open(io.BytesIO(base64.b64decode(data["image/png"])))
                data["image/png"] = base64.b64encode(compact(picture)).decode()
            said = [output.get("text", ""), data.get("text/plain", ""), data.get("text/html", "")]
            for folder in (ROOT, sys.prefix, Path.home(), tempfile.gettempdir()):
                if f"{folder}/" in "".join(said):
                    sys.exit(f"{path.name} was not saved: an output has a path in {folder}")
    nbformat.write(notebook, path)


def compact(picture: Image.Image) -> bytes:
    """Plots have few colours, so a palette makes them a third of the size."""
    content = io.BytesIO()
    palette = picture.convert("RGB").quantize(
        method=Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE
    )
    palette.save(content, "png", optimize=True)
    return content.getvalue()


def main_picture(path: Path) -> Image.Image:
    """The first picture of the cell that is tagged ``thumbnail``."""
    for cell in nbformat.read(path, 4).cells:
        if "thumbnail" in cell.metadata.get("tags", ()):
            for output in cell.outputs:
                if encoded := output.get("data", {}).get("image/png"):
                    return Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB")
    sys.exit(f"{path.name} has no cell that is tagged 'thumbnail' and shows a picture")


def index_page() -> str:
    """Each notebook starts with its title, and a paragraph that sums it up."""
    rows = []
    for path in sorted(GALLERY.glob("*.ipynb")):
        heading, summary, *_ = nbformat.read(path, 4).cells[0].source.split("\n\n")
        title, text = heading.removeprefix("# "), " ".join(summary.split())
        picture = f"[![{title}](thumbnails/{path.stem}.png)]({path.name})"
        rows.append(f"| {picture} | **[{title}]({path.name})**<br>{text} |\n")
    return INDEX_HEADING + "".join(rows)


def write_index() -> None:
    folder = GALLERY / "thumbnails"
    folder.mkdir(exist_ok=True)
    for path in GALLERY.glob("*.ipynb"):
        small = ImageOps.pad(main_picture(path), THUMBNAIL_SIZE, Image.Resampling.LANCZOS, "white")
        (folder / f"{path.stem}.png").write_bytes(compact(small))
    (GALLERY / "README.md").write_text(index_page(), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="by default, all of them")
    parser.add_argument("--index-only", action="store_true", help="use the saved outputs")
    arguments = parser.parse_args()
    os.environ.update(
        ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_VERBOSITY="error"
    )
    everything = [*sorted(ROOT.glob("notebooks/*.ipynb")), *sorted(GALLERY.glob("*.ipynb"))]
    for path in () if arguments.index_only else arguments.notebooks or everything:
        start = time.monotonic()
        execute(path)
        print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)
    write_index()


if __name__ == "__main__":
    main()
