"""A model as the user gave it, and the messages for files that are not models."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from google.protobuf.message import DecodeError, EncodeError

from opwright.graph import host
from opwright.graph.blobs import Blob
from opwright.graph.outline import Outliner
from opwright.graph.protos import mend_text, subgraphs

# Protobuf's parsers stop at 100 levels, and each subgraph takes three.
MOST_NESTING = 31


class Source:
    """Pickled Sessions name this class, and hold its ``data`` and ``path``."""

    def __init__(self, data: bytes | Blob, path: Path | None = None) -> None:
        self.blob = data if isinstance(data, Blob) else Blob(data)
        self.path = path
        """Absolute. External data is looked for beside it."""

    def __getstate__(self) -> dict[str, Any]:
        return {"data": self.data, "path": self.path}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.blob, self.path = Blob(state["data"]), state["path"]

    @property
    def data(self) -> bytes:
        return self.blob.read(0, self.blob.size)

    @property
    def label(self) -> str:
        return repr(str(self.path)) if self.path else "the model"

    @property
    def is_ort_format(self) -> bool:
        """ONNX Runtime's own format, which only it can read."""
        return self.blob.read(4, 4) == b"ORTM"

    @property
    def for_onnxruntime(self) -> Path | bytes:
        return self.path if self.path and not _text_format(self.path) else self.data

    def private_copy(self) -> "Source":
        """One that stays the same when the user's file is replaced or deleted."""
        return Source(self.blob.private_copy(), self.path)

    def parse(self) -> onnx.ModelProto:
        """A private copy, free to be changed."""
        return self._parsed(self.data)

    def outline(self) -> onnx.ModelProto:
        """The same without the weights. Of the .ort format, only the inputs and outputs."""
        return self.sketch(long_lists=True)[0]

    def sketch(self, *, long_lists: bool = False) -> tuple[onnx.ModelProto, bool]:
        """The outline without long lists of attributes, and whether that is the whole outline."""
        if self.is_ort_format:
            return host.interface_of(self.data, self.label), True
        outliner = Outliner(self.blob, long_lists=long_lists)
        return self._parsed(outliner.data), outliner.complete

    def _parsed(self, data: bytes) -> onnx.ModelProto:
        if not data:
            raise ValueError(f"{self.label} is empty; export or download it again")
        if data.startswith(b"version https://git-lfs"):
            raise ValueError(f"{self.label} is a Git LFS pointer, not a model; run 'git lfs pull'")
        try:
            proto = onnx.ModelProto.FromString(data)
        except DecodeError as error:
            if "depth" in str(error).lower():
                raise ValueError(_too_deep(self.label)) from None
            proto = onnx.ModelProto()
        if not proto.HasField("graph"):
            raise ValueError(
                f"{self.label} is truncated or is not an ONNX model; export or download it again"
            )
        if not proto.opset_import:
            raise ValueError(
                f"{self.label} is truncated or imports no opset; export or download it again"
            )
        if _nesting(proto.graph) > MOST_NESTING:
            raise ValueError(_too_deep(self.label))
        mend_text(proto)
        return proto


ModelLike: TypeAlias = onnx.ModelProto | str | os.PathLike[str] | bytes | Source


def _nesting(graph: onnx.GraphProto) -> int:
    return max((1 + _nesting(subgraph) for subgraph in subgraphs(graph)), default=0)


def _too_deep(label: str) -> str:
    return f"{label} nests subgraphs more than {MOST_NESTING} deep; flatten its control flow"


def read_source(model: ModelLike) -> Source:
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
        source = Source(Blob.open(path), path)
        return _from_text(source, kind) if (kind := _text_format(path)) else source
    raise TypeError(f"a model is a ModelProto, a path or bytes, not {type(model).__name__}")


def _text_format(path: Path) -> str | None:
    kind = onnx.serialization.registry.get_format_from_file_extension(path.suffix.lower())
    return None if kind == "protobuf" else kind


def _from_text(source: Source, kind: str) -> Source:
    data = source.data
    if not data or data.startswith(b"\x08"):  # a binary model starts with its IR version
        return source
    # Windows' editors and shells write a byte-order mark, and some write UTF-16.
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        text = data.decode(encoding)
        if kind == "onnxtxt":  # onnx's serializer for it warns on each use
            proto = onnx.parser.parse_model(text)
        else:
            proto = onnx.load_model_from_string(text, kind)
    except Exception as error:  # each format's parser has errors of its own
        cause = " ".join(str(error).split())[:200]
        raise ValueError(f"{source.label} is not an ONNX model in {kind} form: {cause}") from None
    return Source(proto.SerializeToString(), source.path)
