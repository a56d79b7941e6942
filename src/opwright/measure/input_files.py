"""Reads a model's feeds from the files that NumPy and ONNX write."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from opwright.dtypes import BFLOAT16, Array
from opwright.graph.source import ModelLike, read_source
from opwright.runtime.interface import Interface, NodeArg

_STORED_BFLOAT16 = np.dtype("V2")  # NumPy's files keep the bits, but not the type's name


def input_files(path: str) -> list[Path]:
    """The file itself, or the ``input_<n>.pb`` of one of ONNX's test data folders, in order."""
    if not Path(path).is_dir():
        return [Path(path)]
    files = [file for file in Path(path).iterdir() if re.fullmatch(r"input_\d+\.pb", file.name)]
    if not files:
        raise ValueError(f"{path!r} is a folder without input_0.pb; name a file in it")
    return sorted(files, key=lambda file: int(file.stem.removeprefix("input_")))


def read_inputs(path: str, model: ModelLike, notes: list[str] | None = None) -> dict[str, Any]:
    """Arrays are named after the inputs, or ``in_<name>``. Each conversion adds to ``notes``."""
    interface = Interface(read_source(model).outline())
    args = {arg.name: arg for arg in (*interface.inputs, *interface.overridable)}
    arrays: dict[str, Array] = {}
    files = input_files(path)
    for position, file in enumerate(files):
        stored = _read_file(file)
        if isinstance(stored, tuple):
            name, array = stored
            if name not in args:
                if len(files) != len(interface.inputs):
                    raise ValueError(
                        f"{str(file)!r} does not say which of the inputs {list(args)} it is; "
                        "save them all with numpy.savez(file, input_name=array)"
                    )
                name = interface.inputs[position].name
            stored = {name: array}
        arrays |= stored
    if not arrays.keys() & args.keys() and any(name.startswith("in_") for name in arrays):
        arrays = {name[3:]: array for name, array in arrays.items() if name.startswith("in_")}
    try:
        for name in [name for name in arrays if name in args]:
            arrays[name] = _converted(arrays[name], args[name], [] if notes is None else notes)
        return interface.conform(arrays)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path!r} does not fit the model: {error}") from None


def _converted(array: Array, arg: NodeArg, notes: list[str]) -> Array:
    wanted = arg.dtype
    if wanted == BFLOAT16 and array.dtype == _STORED_BFLOAT16:
        return array.view(BFLOAT16)
    numeric = array.dtype.kind in "biuf" or array.dtype == BFLOAT16
    if wanted is None or not numeric or array.dtype.name == wanted.name:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(wanted)
        # The way back alone would miss a change of sign, which wraps around twice.
        changed = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if changed.any() and (wanted.kind in "biu" or array.dtype.kind in "biu"):
        raise TypeError(
            f"input {arg.name!r} is {array.dtype.name} and holds {array[changed].flat[0]}, "
            f"which the model's {wanted.name} cannot"
        )
    note = f"Input {arg.name!r} was converted from {array.dtype.name} to {wanted.name}"
    if overflowed := int((np.isinf(result) & np.isfinite(array)).sum()):
        note += f", and {overflowed} of its values became infinite"
    notes.append(f"{note}.")
    return result


def _read_file(file: Path) -> dict[str, Array] | tuple[str, Array]:
    """Arrays by name, or a lone one with whatever name it has."""
    try:
        with file.open("rb") as stream:
            magic = stream.read(6)
            stream.seek(0)
            if magic == b"\x93NUMPY":
                return file.stem, np.load(stream)
            if file.suffix.lower() == ".pb" and not magic.startswith(b"PK"):
                return _read_tensor(stream.read())
            with np.lib.npyio.NpzFile(stream) as stored:
                return {name: np.asarray(stored[name]) for name in stored}
    except (
        ValueError,
        TypeError,
        KeyError,
        EOFError,
        RuntimeError,
        DecodeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{str(file)!r} holds Python objects, which are not loaded; "
                "save strings with dtype=str"
            ) from None
        raise ValueError(
            f"{str(file)!r} is truncated or is not an .npz, .npy or TensorProto file; write it "
            "with numpy.savez(file, input_name=array)"
        ) from None


def _read_tensor(content: bytes) -> tuple[str, Array]:
    tensor = onnx.TensorProto.FromString(content)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("it would be read from the current folder")
    return tensor.name, onnx.numpy_helper.to_array(tensor)
