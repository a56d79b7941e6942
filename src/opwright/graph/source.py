"""A model as the user gave it, and the messages for files that are not models."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from opwright.graph.protos import subgraphs

# Protobuf's parsers stop at 100 levels, and each subgraph takes three.
MOST_NESTING = 31

ModelLike: TypeAlias = onnx.ModelProto | str | os.PathLike[str] | bytes


@dataclass(frozen=True)
class Source:
    data: bytes
    path: Path | None = None
    """Absolute. External data is looked for beside it."""

    @property
    def label(self) -> str:
        return repr(str(self.path)) if self.path else "the model"

    def parse(self) -> onnx.ModelProto:
        """A private copy, free to be changed."""
        if not self.data:
            raise ValueError(f"{self.label} is empty; export or download it again")
        if self.data.startswith(b"version https://git-lfs"):
            raise ValueError(f"{self.label} is a Git LFS pointer, not a model; run 'git lfs pull'")
        try:
            proto = onnx.ModelProto.FromString(self.data)
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise ValueError(_too_deep(self.label)) from None
            proto = onnx.ModelProto()
        if not proto.HasField("graph") or not proto.opset_import:
            raise ValueError(
                f"{self.label} is truncated or is not an ONNX model; export or download it again"
            )
        if _nesting(proto.graph) > MOST_NESTING:
            raise ValueError(_too_deep(self.label))
        return proto


def _nesting(graph: onnx.GraphProto) -> int:
    return max((1 + _nesting(subgraph) for subgraph in subgraphs(graph)), default=0)


def _too_deep(label: str) -> str:
    return f"{label} nests subgraphs more than {MOST_NESTING} deep; flatten its control flow"


def read_source(model: "ModelLike | Source") -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, onnx.ModelProto):
        try:
            return Source(model.SerializeToString())
        except (EncodeError, ValueError):
            raise ValueError(
                "the model is over 2 GB; save it with external data and pass its path"
            ) from None
    if isinstance(model, bytes | bytearray | memoryview):
        return Source(bytes(model))
    if isinstance(model, str | os.PathLike):
        path = Path(model).absolute()
        return Source(path.read_bytes(), path)
    raise TypeError(f"a model is a ModelProto, a path or bytes, not {type(model).__name__}")
