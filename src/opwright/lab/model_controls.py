"""The controls with which an explorer is given any model file, and its inputs."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from opwright.graph.source import ModelLike
from opwright.lab.explorer import Progress
from opwright.measure.input_files import read_inputs

ASK_FOR_A_PATH = "Type the path of an ONNX file."


class ModelControls:
    """Keeps the last result, so that a control which only changes the picture is quick."""

    def __init__(
        self,
        model: ModelLike | None,
        feeds: Mapping[str, Any] | None,
        dims: Mapping[str, int] | None,
    ) -> None:
        is_path = isinstance(model, str | os.PathLike)
        self._path = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
        self._in_memory, self._feeds = None if is_path else model, feeds
        sizes = " ".join(f"{name}={size}" for name, size in (dims or {}).items())
        given = "" if self._in_memory is None else "the one that you passed"
        self.widgets = {
            "model": widgets.Text(self._path, placeholder=given, layout={"width": "95%"}),
            "inputs": widgets.Text(placeholder="yours" if feeds else "made up, or an .npz file"),
            "sizes": widgets.Text(sizes, placeholder="batch=8 tokens=128"),
        }
        self._key: object = None
        self.result: Any = None

    def update(self, doing: str, work: Callable[..., Any], **options: Any) -> Iterator[Any]:
        """Sets ``result`` to ``work(model, feeds, dims=..., **options)``, or None with no model."""
        path, inputs, sizes = (control.value.strip() for control in self.widgets.values())
        files = [Path(name).expanduser() if name else None for name in (path, inputs)]
        model = files[0] or self._in_memory
        if model is None:
            self._key = self.result = None
            yield ASK_FOR_A_PATH
            return
        key = [file and (file, file.stat().st_mtime_ns) for file in files], sizes, options
        if key == self._key:
            return
        self._key = self.result = None
        yield Progress(0.1, doing)
        feeds = self._feeds if path == self._path and not sizes else None
        if files[1]:
            feeds = read_inputs(str(files[1]), model)
        self.result = work(model, feeds, dims=None if feeds else _parse_sizes(sizes), **options)
        self._key = key


def _parse_sizes(text: str) -> dict[str, int]:
    pairs = [word.rpartition("=") for word in text.replace(",", " ").split()]
    if not all(name and size.isdecimal() for name, _, size in pairs):
        raise ValueError(f"sizes are written like 'batch=8 tokens=128', not {text!r}")
    return {name: int(size) for name, _, size in pairs}
