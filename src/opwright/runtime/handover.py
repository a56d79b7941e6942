"""Gives ONNX Runtime its weights in a file, which it maps, and not in the model's bytes."""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import onnx
import onnx_ir as ir

from opwright.graph.blobs import Blob, Region
from opwright.graph.load import serialize
from opwright.graph.outline import OWN_BYTES, SMALLEST_WEIGHT
from opwright.graph.protos import all_graphs, all_tensors
from opwright.graph.weights import Blobs, StoredTensor, embed, map_tensors, region_of, set_place

_ALIGNMENT = 4096
_MOST_EMBEDDED = 2_000_000_000  # protobuf stops at 2 GiB


class Handover(ExitStack):
    """The file loses its name as the ``with`` block ends, and lasts for as long as it is mapped."""

    def __init__(self, *, embedded: bool) -> None:
        """If ``embedded``, weights go into the bytes after all, as far as they fit."""
        super().__init__()
        # Windows lets no file lose its name while it is mapped.
        self._embedded = embedded or sys.platform == "win32"
        self._file: IO[bytes] | None = None
        self._blobs: dict[str, Blob] = {}
        self._lent: Path | None = None

    def of_graph(self, model: ir.Model) -> tuple[bytes, Path | None]:
        """As `of_outline`. The graph's tensors are of no use afterwards."""
        references: dict[int, tuple[ir.TensorProtocol, Region | None]] = {}

        def reference(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if id(tensor) not in references:
                references[id(tensor)] = tensor, self._region(tensor)
            if (region := references[id(tensor)][1]) is None:
                return tensor
            self._blobs[region.location] = region.blob
            place = region.location, region.offset, region.length
            shape = ir.Shape(tensor.shape.numpy())
            return ir.ExternalTensor(*place, tensor.dtype, shape=shape, name=tensor.name or "")

        map_tensors(model, reference)
        return self.of_outline(serialize(model), self._blobs)

    def of_outline(self, proto: onnx.ModelProto, blobs: Blobs) -> tuple[bytes, Path | None]:
        """The bytes to load, and the folder that their locations start from."""
        external = onnx.TensorProto.EXTERNAL
        tensors = [tensor for tensor, _ in all_tensors(proto) if tensor.data_location == external]
        regions = [region_of(tensor, blobs) for tensor in tensors]
        fits = sum(region.length for region in regions) < _MOST_EMBEDDED
        outside, tables = [], _tables(proto.graph) if tensors else set()
        for tensor, region in zip(tensors, regions, strict=True):
            place: Region | None = None if self._embedded and fits else region
            if place and place.location == OWN_BYTES:
                lent = self._where_it_lies(place) if tensor.name in tables else None
                place = lent or self._written(place)
            if place:
                outside.append((tensor, place))
            else:
                embed(tensor, region)
        folders = {Path(place.location).parent for _, place in outside}
        folder = Path(os.path.commonpath(folders)) if folders else None
        for tensor, place in outside:
            assert folder is not None
            location = str(Path(place.location).relative_to(folder))
            set_place(tensor, location, place.offset, place.length)
        return proto.SerializeToString(), folder

    def _region(self, tensor: ir.TensorProtocol) -> Region | None:
        if isinstance(tensor, StoredTensor):
            return tensor.region
        if self._embedded or tensor.dtype == ir.DataType.STRING or tensor.nbytes < SMALLEST_WEIGHT:
            return None
        return self._written(Region(Blob(tensor.tobytes()), OWN_BYTES, 0, tensor.nbytes))

    def _where_it_lies(self, region: Region) -> Region | None:
        """In the Session's private copy of the model, which spares a second one."""
        if self._lent is None and (path := region.blob.lend_name()):
            self._lent = path
            self.callback(path.unlink, missing_ok=True)
        if self._lent is None:
            return None
        return Region(Blob(self._lent), str(self._lent), region.offset, region.length)

    def _written(self, region: Region) -> Region | None:
        """None if there is nowhere to write."""
        if sys.platform == "win32":
            return None
        try:
            if self._file is None:
                file = tempfile.NamedTemporaryFile(prefix="opwright-")  # noqa: SIM115
                self._file = self.enter_context(file)
            descriptor = self._file.fileno()
            offset = -(-os.fstat(descriptor).st_size // _ALIGNMENT) * _ALIGNMENT
            os.lseek(descriptor, offset, os.SEEK_SET)
            region.blob.copy_to(descriptor, region.offset, region.length)
        except OSError:
            return None
        path = Path(self._file.name).resolve()
        return Region(Blob(path), str(path), offset, region.length)


def _tables(graph: onnx.GraphProto) -> set[str]:
    """The weights of which rows are only copied, so that they need not be aligned."""
    names = {tensor.name for tensor in graph.initializer}
    for part in all_graphs(graph):
        names -= {output.name for output in part.output}
        for node in part.node:
            looks_up = node.op_type == "Gather" and not node.domain
            names.difference_update(node.input[1:] if looks_up else node.input)
    return names
