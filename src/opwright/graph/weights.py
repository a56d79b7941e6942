"""Checks that a model's weights are all there, and that none lie outside its folder."""

import math
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from opwright.graph.protos import all_graphs
from opwright.graph.source import Source


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in all_graphs(proto.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def _size_in_bytes(tensor: onnx.TensorProto) -> int:
    return math.ceil(math.prod(tensor.dims) * ir.DataType(tensor.data_type).itemsize)


def locate_weights(proto: onnx.ModelProto, source: Source) -> Path | None:
    """The folder with the external data, if any. Locations are rewritten to be free of links."""
    external = [t for t in _tensors(proto) if t.data_location == onnx.TensorProto.EXTERNAL]
    if not external:
        return None
    if source.path is None:
        raise ValueError(
            "the model has external data; pass the model's path, so that it can be found"
        )
    entries = [{entry.key: entry for entry in tensor.external_data} for tensor in external]
    locations = [e["location"].value if "location" in e else "" for e in entries]
    files = {location: (source.path.parent / location).resolve() for location in locations}
    folder = source.path.parent.resolve()
    # A hub's cache links the model and its data into one other folder.
    if source.path.is_symlink() and not any(f.is_relative_to(folder) for f in files.values()):
        folder = source.path.resolve().parent
    for tensor, entry, location in zip(external, entries, locations, strict=True):
        file = files[location]
        end = _size_in_bytes(tensor) + int(entry["offset"].value if "offset" in entry else 0)
        if problem := _problem(file, folder, end):
            raise ValueError(
                f"{source.label} keeps tensor {tensor.name!r} in {location!r}, which {problem}"
            )
        entry["location"].value = str(file.relative_to(folder))
    return folder


def _problem(file: Path, folder: Path, least_size: int) -> str | None:
    if not file.is_relative_to(folder):
        return "is outside its folder; move the file beside the model"
    if not file.is_file():
        return "is missing; copy that file beside the model"
    if file.stat().st_size < least_size:
        return "is truncated; copy or download that file again"
    if file.stat().st_nlink > 1:
        return "has other hard links, perhaps outside its folder; replace it with a copy"
    return None


def check_inline_weights(proto: onnx.ModelProto, source: Source) -> None:
    for tensor in _tensors(proto):
        if tensor.HasField("raw_data") and tensor.data_location != onnx.TensorProto.EXTERNAL:
            held, needed = len(tensor.raw_data), _size_in_bytes(tensor)
            if held != needed:
                raise ValueError(
                    f"{source.label} is damaged: tensor {tensor.name!r} has {held} bytes, but its "
                    f"shape {list(tensor.dims)} needs {needed}; export it again"
                )
