"""What every plot shares: one colour per runtime, units, and users' text kept literal."""

import io
import os
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from opwright.output.files import PathLike, write_whole
from opwright.output.tables import cell_text

# From Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = {
    "opwright": "#0072B2",
    "onnxruntime": "#E69F00",
    "openvino": "#009E73",
    "scikit-learn": "#CC79A7",
    "faiss": "#56B4E9",
}
NEUTRAL = "#666666"
"""For truth, limits and whatever else is not a runtime."""
WARNING = "#D55E00"

_NEEDS_LATEX = "pgf"


def colour_of(runtime: str) -> str:
    """A variant, such as ``"onnxruntime float32"``, has the colour of its first word."""
    return COLOURS.get(runtime.partition(" ")[0], NEUTRAL)


def literal(text: object, width: int = 80) -> str:
    """Text that matplotlib shows as it is, shortened in the middle if it is too long."""
    plain = cell_text(text)
    if len(plain) > width:
        plain = f"{plain[: width // 2]}…{plain[-((width - 1) // 2) :]}"
    return plain.replace("$", r"\$")


class Plot(Figure):
    """A figure that shows in Jupyter and that pyplot does not hold on to."""

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def new_figure(width: float = 7.0, height: float = 3.5) -> Plot:
    return Plot(figsize=(width, height), dpi=100, layout="constrained")


def tidy_axes(axes: Axes, grid: Any = "x") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color="#DDDDDD", linewidth=0.6)
    axes.set_axisbelow(True)


def render(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=file_format)
    return content.getvalue()


def picture_format(path: PathLike) -> str:
    suffix = Path(path).suffix[1:].lower()
    known = sorted(FigureCanvasBase.get_supported_filetypes().keys() - {_NEEDS_LATEX})
    if suffix not in known:
        raise ValueError(
            f"cannot write a plot to {os.fspath(path)!r}: its name must end in one of "
            + ", ".join(f".{name}" for name in known)
        )
    return suffix


def save_figure(figure: Figure, path: PathLike) -> None:
    write_whole(path, render(figure, picture_format(path)))
