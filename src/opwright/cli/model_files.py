"""The files that a model is made of, and saving one without harm to another."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from opwright.graph.load import fix_names, serialize, to_proto
from opwright.graph.outline import OWN_BYTES
from opwright.graph.protos import all_tensors
from opwright.graph.source import read_source
from opwright.graph.weights import place_of
from opwright.output.files import check_writable, is_stream, real_path, scratch_beside, write_whole
from opwright.registry.values import all_graphs, all_nodes

# Protobuf stops at 2 GiB, and the graph itself needs some of that.
MOST_EMBEDDED_BYTES = 2_000_000_000


def files_of(model: str) -> list[Path]:
    """The model's own file, and those with its external data."""
    tensors = (tensor for tensor, _ in all_tensors(read_source(model).outline()))
    locations = {place_of(tensor).get("location", OWN_BYTES) for tensor in tensors} - {OWN_BYTES}
    return [Path(model), *(Path(model).parent / location for location in sorted(locations))]


def check_destination(path: str, keep: Sequence[Path]) -> None:
    check_writable(path, keep)
    if is_stream(path):
        raise ValueError(f"cannot write {path!r}: a model needs a regular file")


def save_model(model: ir.Model, path: str, keep: Sequence[Path]) -> list[str]:
    """Write one file, or two if the weights do not fit in one, and return their names."""
    if _weight_bytes(model) <= MOST_EMBEDDED_BYTES:
        write_whole(path, to_proto(model).SerializeToString())
        return [path]
    target = Path(path)
    if target.is_symlink():
        target = real_path(target)
    data = target.with_name(f"{target.name}.data")
    check_destination(str(data), keep)
    with scratch_beside(target) as folder:
        fix_names(model)
        ir.external_data.unload_from_model(
            model, folder, data.name, size_threshold_bytes=1024, convert_attributes=True
        )
        content = serialize(model).SerializeToString()
        # An older pair of files must still belong together if this fails half-way.
        older = Path(folder, f"{data.name}.old")
        try:
            if data.exists():
                data.replace(older)
            Path(folder, data.name).replace(data)
            write_whole(target, content)
        except BaseException:
            if older.exists():
                older.replace(data)
            elif not Path(folder, data.name).exists():
                data.unlink()
            raise
    return [path, str(data)]


def _weight_bytes(model: ir.Model) -> int:
    tensors = [
        value.const_value for g in all_graphs(model.graph) for value in g.initializers.values()
    ]
    tensors += [
        attribute.value
        for node in all_nodes(model.graph)
        for attribute in node.attributes.values()
        if attribute.type == ir.AttributeType.TENSOR
    ]
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)
