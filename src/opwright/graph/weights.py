"""Finds a model's weights, checks that they are all there, and reads each when its turn comes."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir

from opwright.graph.blobs import Blob, Region
from opwright.graph.outline import OWN_BYTES, SMALLEST_WEIGHT
from opwright.graph.protos import all_tensors
from opwright.graph.source import Source
from opwright.registry.values import all_graphs

Blobs: TypeAlias = Mapping[str, Blob]
"""By the location that tensors give: an absolute path, or OWN_BYTES."""


class StoredTensor(ir.LazyTensor):
    """Read anew each time, so that a graph never holds its weights."""

    def __init__(self, region: Region, like: ir.TensorProtocol) -> None:
        dtype, shape = like.dtype, ir.Shape(like.shape.numpy(), frozen=True)

        def read() -> ir.TensorProtocol:
            raw = region.blob.read_array(region.offset, region.length)
            if dtype.bitwidth < 8:
                return ir.PackedTensor(raw, dtype, shape=shape)
            return ir.Tensor(raw.view(dtype.numpy()).reshape(shape.numpy()), dtype)

        super().__init__(read, dtype, shape, name=like.name, doc_string=like.doc_string)
        self.region = region

    def tobytes(self) -> bytes:
        return self.region.read()


def place_of(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def set_place(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("external_data")
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def region_of(tensor: onnx.TensorProto, blobs: Blobs) -> Region:
    """For an external tensor that `locate_weights` has seen."""
    place = place_of(tensor)
    location = place["location"]
    return Region(blobs[location], location, int(place["offset"]), int(place["length"]))


def embed(tensor: onnx.TensorProto, region: Region) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")
    tensor.raw_data = region.read()


def locate_weights(proto: onnx.ModelProto, source: Source, folder: Path | None = None) -> Blobs:
    """Check every tensor. Small external ones are read in; the others get full locations.

    External data is looked for in ``folder``, or by default beside the model.
    """
    blobs, files = {OWN_BYTES: source.blob}, dict[str, Path]()
    for tensor, is_weight in all_tensors(proto):
        external = tensor.data_location == onnx.TensorProto.EXTERNAL
        if not external and not tensor.HasField("raw_data"):
            continue
        needed, place = _size_in_bytes(tensor, source), place_of(tensor) if external else {}
        location = place.get("location", "")
        if not external or location == OWN_BYTES:
            held = _count(place, "length", tensor, source) if external else len(tensor.raw_data)
            if held != needed:
                raise _damaged(
                    tensor, source, f"has {held} bytes, but its shape {list(tensor.dims)} "
                    f"needs {needed}"
                )  # fmt: skip
            if not external:
                continue
        offset = _count(place, "offset", tensor, source)
        try:
            if location != OWN_BYTES:
                if location not in files:
                    files[location] = file = _find(location, source, folder)
                    blobs.setdefault(str(file), Blob(file))
                location = str(files[location])
            if blobs[location].size < offset + needed:
                raise _Problem("is truncated; copy or download that file again")
        except _Problem as problem:
            raise ValueError(
                f"{source.label} keeps tensor {tensor.name!r} in {place.get('location', '')!r}, "
                f"which {problem}"
            ) from None
        if _count(place, "length", tensor, source) not in (0, needed):
            raise _damaged(tensor, source, f"needs {needed} bytes, not {place['length']}")
        if is_weight and needed >= SMALLEST_WEIGHT:
            set_place(tensor, location, offset, needed)
        else:
            embed(tensor, Region(blobs[location], location, offset, needed))
    return blobs


class _Problem(Exception):
    """What is wrong with a data file."""


def _damaged(tensor: onnx.TensorProto, source: Source, fault: str) -> ValueError:
    return ValueError(f"{source.label} is damaged: tensor {tensor.name!r} {fault}; export it again")


def _size_in_bytes(tensor: onnx.TensorProto, source: Source) -> int:
    try:
        bits = ir.DataType(tensor.data_type).bitwidth
    except (ValueError, TypeError):
        raise _damaged(tensor, source, f"has raw data of type {tensor.data_type}") from None
    if min(tensor.dims, default=0) < 0:
        raise _damaged(tensor, source, f"has the shape {list(tensor.dims)}")
    return (math.prod(tensor.dims) * bits + 7) // 8


def _count(place: Mapping[str, str], key: str, tensor: onnx.TensorProto, source: Source) -> int:
    if not (text := place.get(key, "0")).isdecimal():
        raise _damaged(tensor, source, f"has the {key} {text!r}")
    return int(text)


def _find(location: str, source: Source, folder: Path | None) -> Path:
    if folder is None and source.path is None:
        raise ValueError(
            "the model has external data; pass the model's path, so that it can be found"
        )
    model = folder / "model" if folder else source.path
    assert model is not None
    if "\0" in location:
        raise _Problem("is no file's name; export the model again")
    file = Path(os.path.realpath(model.parent / location))
    climbs = Path(location).is_absolute() or ".." in Path(location).parts
    homes = [model.parent.resolve(), *(() if climbs else _linked_homes(model))]
    if not any(map(file.is_relative_to, homes)):
        raise _Problem("is outside its folder; move the file beside the model")
    if not file.is_file():
        raise _Problem("is missing; copy that file beside the model")
    return file


def _linked_homes(model: Path) -> Iterator[Path]:
    """Where a hub's cache keeps what it links into the model's folder."""
    if not model.is_symlink():
        return
    real = Path(os.path.realpath(model)).parent
    yield real
    if real.parent.name == "blobs" and re.fullmatch("[0-9a-f]{2}", real.name):
        yield real.parent
    # A file's blob is its repository's own, or one that the whole cache shares.
    own = Path(os.path.realpath((model.parent / model.readlink()).parent))
    if own.name == "blobs":
        yield from (own, own.parent.parent / "blobs")


def map_tensors(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Put something else in the place of each initializer's and each Constant's tensor."""
    for graph in all_graphs(model.graph):
        for value in graph.initializers.values():
            assert value.const_value is not None
            value.const_value = change(value.const_value)
        for node in graph:
            if node.op_type != "Constant" or (held := node.attributes.get("value")) is None:
                continue
            if (
                held.type == ir.AttributeType.TENSOR
                and (new := change(held.value)) is not held.value
            ):
                node.attributes["value"] = ir.AttrTensor("value", new)


def attach_weights(model: ir.Model, blobs: Blobs) -> None:
    def stored(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        location = os.fspath(tensor.location)
        region = Region(blobs[location], location, tensor.offset or 0, tensor.nbytes)
        return StoredTensor(region, tensor)

    map_tensors(model, stored)
