"""Finds the files that hold a model's weights, and refuses any outside its folder."""

from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from opwright.graph.source import Source


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol | None]:
    for graph in model.graphs():
        yield from (value.const_value for value in graph.initializers.values())
        for node in graph:
            yield from (
                a.value for a in node.attributes.values() if a.type == ir.AttributeType.TENSOR
            )


def attach_external_data(model: ir.Model, source: Source) -> None:
    for tensor in _tensors(model):
        if not isinstance(tensor, ir.ExternalTensor):
            continue
        wanted = f"{source.label} keeps tensor {tensor.name!r} in {str(tensor.location)!r}"
        if source.path is None:
            raise ValueError(f"{wanted}; pass the model's path, so that the file can be found")
        folder = source.path.parent
        file = Path(folder, tensor.location)
        if not file.resolve().is_relative_to(folder.resolve()):
            raise ValueError(
                f"{wanted}, which is outside its folder; move the file beside the model"
            )
        if not file.is_file():
            raise ValueError(f"{wanted}, which is missing; copy that file beside the model")
        if file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
            raise ValueError(f"{wanted}, which is truncated; copy or download that file again")
        tensor.base_dir = folder
