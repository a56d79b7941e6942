"""Reads a model's bytes without its weights, which protobuf would copy and keep.

Each large tensor becomes external data that points back into the same bytes.
"""

from typing import Any

import onnx

from opwright.graph.blobs import Blob

OWN_BYTES = "\0"
"""The location of data that lies in the model's own bytes. No file has this name."""
SMALLEST_WEIGHT = 1 << 14
"""In bytes. ONNX Runtime cannot infer shapes from external data, so smaller tensors stay inside."""

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_DEEPEST = 100  # as in protobuf's own parsers
_TENSOR = onnx.TensorProto.DESCRIPTOR
# Packed floats and doubles have the same bytes as raw data.
_DATA_FIELDS = {_TENSOR.fields_by_name[n].number for n in ("raw_data", "float_data", "double_data")}
_PLACE_FIELDS = {_TENSOR.fields_by_name[n].number for n in ("external_data", "data_location")}
_LIST_FIELDS = {
    onnx.AttributeProto.DESCRIPTOR.fields_by_name[name].number
    for name in ("floats", "ints", "strings")
}
_WAYS_TO_WEIGHTS = {
    "ModelProto": ("graph", "functions"),
    "FunctionProto": ("node",),
    "GraphProto": ("node", "initializer"),
    "NodeProto": ("attribute",),
    "AttributeProto": ("t", "g", "graphs"),
}


class _Unusual(Exception):
    """This message is left as it is, for protobuf to read or to refuse."""


class Outliner:
    def __init__(self, blob: Blob, *, long_lists: bool) -> None:
        """Without ``long_lists``, such attributes lose their values: a forest is all lists."""
        self._blob, self._long_lists = blob, long_lists
        self.complete = True
        """Whether every attribute is whole."""
        self.data = self._message(onnx.ModelProto.DESCRIPTOR, 0, blob.size, 0)

    def _message(self, kind: Any, start: int, end: int, depth: int) -> bytes:
        try:
            if end - start < SMALLEST_WEIGHT or depth > _DEEPEST:
                raise _Unusual
            if kind is _TENSOR:
                return _tensor(self._blob, start, end)
            return self._container(kind, start, end, depth)
        except _Unusual:
            return self._blob.read(start, end - start)

    def _container(self, kind: Any, start: int, end: int, depth: int) -> bytes:
        blob = self._blob
        ways = (kind.fields_by_name[name] for name in _WAYS_TO_WEIGHTS[kind.name])
        children = {field.number: field.message_type for field in ways}
        parts, copied, position = [], start, start
        while position < end:
            number, content, following = _field(blob, position, end)
            if kind.name == "AttributeProto" and number in _LIST_FIELDS:
                if self._long_lists:
                    raise _Unusual  # it has a field for each element, and no tensor
                self.complete = False
                return blob.read(start, position - start)
            if following - content >= SMALLEST_WEIGHT and (child := children.get(number)):
                lean = self._message(child, content, following, depth + 1)
                header = _varint(number << 3 | _SIZED) + _varint(len(lean))
                parts += [blob.read(copied, position - copied), header, lean]
                copied = following
            position = following
        return b"".join([*parts, blob.read(copied, end - copied)])


def _tensor(blob: Blob, start: int, end: int) -> bytes:
    position, data = start, None
    while position < end:
        number, content, following = _field(blob, position, end)
        if number in _DATA_FIELDS:
            if data or following - content < SMALLEST_WEIGHT:
                raise _Unusual
            data = position, content, following
        elif number in _PLACE_FIELDS and blob.read(content, following - content) != b"\0":
            raise _Unusual
        elif not data and position - start > SMALLEST_WEIGHT:
            raise _Unusual  # strings, which have a field each
        position = following
    if data is None:
        raise _Unusual
    before, content, after = data
    place = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", OWN_BYTES), ("offset", content), ("length", after - content)):
        place.external_data.add(key=key, value=str(value))
    rest = blob.read(start, before - start) + blob.read(after, end - after)
    return rest + place.SerializeToString()


def _field(blob: Blob, position: int, end: int) -> tuple[int, int, int]:
    """Its number, and where its content starts and ends."""
    window = blob.read(position, 20)
    key, used = _read_varint(window, 0)
    if key & 7 == _SIZED:
        length, used = _read_varint(window, used)
    elif key & 7 == _VARINT:
        length = _read_varint(window, used)[1] - used
    elif key & 7 in (_FIXED32, _FIXED64):
        length = 4 if key & 7 == _FIXED32 else 8
    else:
        raise _Unusual
    if position + used + length > end:
        raise _Unusual
    return key >> 3, position + used, position + used + length


def _read_varint(window: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(window[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise _Unusual


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
