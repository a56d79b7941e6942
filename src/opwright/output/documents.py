"""Results as strict JSON with a format version, and back again with every type checked."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from opwright.output.files import PathLike, write_whole
from opwright.output.tables import Table

FORMAT_VERSION = 1

Result = TypeVar("Result")

_hints = cache(get_type_hints)


def save_document(path: PathLike, kind: str, result: object) -> None:
    document = {"format": f"opwright.{kind}", "format_version": FORMAT_VERSION, **_encode(result)}
    write_whole(path, json.dumps(document, allow_nan=False).encode() + b"\n")


def load_document(path: PathLike, kind: str, result_type: type[Result]) -> Result:
    label = repr(os.fspath(path))
    try:
        document = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError):
        raise ValueError(f"{label} is truncated or is not JSON") from None
    if not isinstance(document, dict) or document.get("format") != f"opwright.{kind}":
        raise ValueError(f"{label} is not an opwright {kind} report")
    version = document.get("format_version")
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"{label} has format version {version!r}, but this release reads up to "
            f"{FORMAT_VERSION}; upgrade opwright"
        )
    try:
        result: Result = _decode(result_type, document, kind)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{label} is damaged: {error}") from None
    return result


def _encode(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {f.name: _encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list | Table):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no such numbers
    return value.item() if hasattr(value, "item") else value


def _decode(hint: Any, value: Any, where: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:
        [inner] = set(arguments) - {NoneType}
        return None if value is None else _decode(inner, value, where)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        return hint(**_decode_fields(hint, value, where))
    if origin is dict and isinstance(value, dict):
        return {k: _decode(arguments[1], item, f"{where}[{k!r}]") for k, item in value.items()}
    if origin in (tuple, Table) and isinstance(value, list):
        items = (_decode(arguments[0], item, f"{where}[{i}]") for i, item in enumerate(value))
        return tuple(items) if origin is tuple else Table(arguments[0], items)
    if hint is float and (type(value) is int or value in ("inf", "-inf", "nan")):
        return float(value)
    if type(value) is hint or (origin is Literal and value in arguments):
        return value
    raise ValueError(f"{where} cannot be {value!r:.40}")


def _decode_fields(owner: Any, values: dict[str, Any], where: str) -> dict[str, Any]:
    decoded = {}
    for field in dataclasses.fields(owner):
        name = field.name
        if name in values:
            decoded[name] = _decode(_hints(owner)[name], values[name], f"{where}.{name}")
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{where}.{name} is missing")
    return decoded
