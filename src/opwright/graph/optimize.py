"""Lowers a model for a stock ONNX Runtime that has loaded our library."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import onnx

from opwright.graph import saved_format
from opwright.graph.load import load, to_proto
from opwright.graph.lower import Lowered, lower
from opwright.graph.source import ModelLike
from opwright.graph.triage import why_too_new
from opwright.registry import store
from opwright.registry.backends import PythonBackend
from opwright.registry.compiled import CompiledBackend
from opwright.registry.options import Options
from opwright.registry.selection import make_options


def optimize(
    model: ModelLike,
    *,
    isa: str | None = None,
    precision: str = "exact",
    disable: Iterable[str] = (),
    padding: str = "keep",
    backend: str | None = None,
    keep_exact: Iterable[str] = (),
) -> onnx.ModelProto:
    """A model for ONNX Runtime with ``register_custom_ops_library(library_path())``.

    Routes are chosen for this machine, or for ``isa``. The weights stay plain and the kernels are
    chosen when the model loads, so it gives right answers on any other CPU too.
    """
    lowered = lower_for_saving(
        model,
        isa=isa,
        precision=precision,
        disable=disable,
        padding=padding,
        backend=backend,
        keep_exact=keep_exact,
    )
    return to_proto(lowered.model)


def lower_for_saving(model: ModelLike, **chosen: Any) -> Lowered:
    options = without_python_backends(make_options(**chosen))
    # Nor does a compiled kernel travel in a file.
    options = dataclasses.replace(options, disable=options.disable | {CompiledBackend.name})
    loaded = load(model)
    if reason := why_too_new(loaded.opset_imports.items()):
        raise ValueError(reason)
    # No run can take a guess back, but whoever asks to skip padding has a mask for each token.
    lowered = lower(loaded, options, portable=True, guesses=options.padding == "skip")
    saved_format.mark(lowered.model)
    return lowered


def without_python_backends(options: Options) -> Options:
    """A Python callable can neither travel in a file, nor run inside ONNX Runtime."""
    in_python = {
        backend.name
        for operator in store.all_operators()
        for backend in operator.backends
        if isinstance(backend, PythonBackend)
    }
    return dataclasses.replace(options, disable=options.disable | in_python)
