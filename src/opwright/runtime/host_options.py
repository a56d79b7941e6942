"""ONNX Runtime's options for a Session, and what the user's ``configure`` did to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime as ort

from opwright.graph.host import FATAL_ONLY
from opwright.machine import library_path

Configure: TypeAlias = Callable[[ort.SessionOptions], None]

FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


@dataclass(frozen=True)
class Host:
    """How to open one session of ONNX Runtime."""

    options: Any
    """Free to be changed, unless there is a reason to stand aside."""
    replaced: Mapping[str, ort.OrtValue] = field(default_factory=dict)
    """What ``add_initializer`` was given."""
    aside: str | None = None
    """Why the model must go to ONNX Runtime as it is."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """More of those that its constructor takes."""

    @property
    def weights_folder(self) -> Path | None:
        try:
            return Path(self.options.get_session_config_entry(FOLDER_ENTRY)).absolute()
        except (RuntimeError, AttributeError):
            return None


def configured_host(threads: int, configure: Configure | None) -> Host:
    options = _HostOptions(threads, configure)
    aside = "configure supplies its external data" if options.supplies_external_data else None
    return Host(options, options.replaced, aside)


class _HostOptions(ort.SessionOptions):  # type: ignore[misc]
    """Notes the calls that change a model's weights, which ONNX Runtime's class does not show."""

    def __init__(self, threads: int, configure: Configure | None) -> None:
        super().__init__()
        self.replaced: dict[str, ort.OrtValue] = {}
        self.supplies_external_data = False
        self._supplied: list[object] = []  # ONNX Runtime does not keep these alive
        self._has_our_library = False
        self.intra_op_num_threads, self.log_severity_level = threads, FATAL_ONLY
        # Threads spin between the nodes of a run, but not between runs.
        self.add_session_config_entry("session.force_spinning_stop", "1")
        if configure:
            configure(self)

    def add_initializer(self, name: str, value: ort.OrtValue) -> None:
        super().add_initializer(name, value)
        self.replaced[name] = value

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        super().add_external_initializers(names, values)
        self.supplies_external_data = True
        self._supplied += values

    def add_external_initializers_from_files_in_memory(self, *arguments: Any) -> None:
        super().add_external_initializers_from_files_in_memory(*arguments)
        self.supplies_external_data = True
        self._supplied += arguments

    def register_custom_ops_library(self, path: str) -> None:
        ours = Path(path).resolve() == Path(library_path()).resolve()
        if not (ours and self._has_our_library):  # a second time is an error
            super().register_custom_ops_library(path)
        self._has_our_library |= ours
