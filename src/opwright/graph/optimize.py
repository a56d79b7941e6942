"""Lowers a model for a stock ONNX Runtime that has loaded our library."""

import dataclasses
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from opwright import _core
from opwright.graph.load import FORMAT_KEY, load, to_proto
from opwright.graph.lower import Lowered, lower
from opwright.graph.source import ModelLike
from opwright.registry import store
from opwright.registry.backends import DOMAIN, PythonBackend
from opwright.registry.view import make_options


def optimize(
    model: ModelLike,
    *,
    isa: str | None = None,
    precision: str = "exact",
    disable: Iterable[str] = (),
) -> onnx.ModelProto:
    """A model for ONNX Runtime with ``register_custom_ops_library(library_path())``.

    Routes are chosen for this machine, or for ``isa``. The weights stay plain and the kernels are
    chosen when the model loads, so it gives right answers on any other CPU too.
    """
    return to_proto(lower_for_saving(model, isa=isa, precision=precision, disable=disable).model)


def lower_for_saving(
    model: ModelLike,
    *,
    isa: str | None = None,
    precision: str = "exact",
    disable: Iterable[str] = (),
) -> Lowered:
    options = make_options(isa=isa, precision=precision, disable=disable)
    # A Python callable cannot travel in a file.
    in_python = {
        backend.name
        for operator in store.all_operators()
        for backend in operator.backends
        if isinstance(backend, PythonBackend)
    }
    options = dataclasses.replace(options, disable=options.disable | in_python)
    lowered = lower(load(model), options, portable=True)
    lowered.model.metadata_props[FORMAT_KEY] = str(_core.FORMAT_VERSION)
    for node in lowered.model.graph.all_nodes():
        if node.domain == DOMAIN:  # the library sees nodes, but not the model's metadata
            node.attributes["format_version"] = ir.AttrInt64("format_version", _core.FORMAT_VERSION)
    return lowered
