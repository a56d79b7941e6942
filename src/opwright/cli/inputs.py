"""Reads a model's feeds from an .npz file."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from opwright.dtypes import BFLOAT16, Array
from opwright.graph.source import read_source
from opwright.runtime.interface import Interface

_STORED_BFLOAT16 = np.dtype("V2")  # NumPy's files keep the bits, but not the type's name


def read_inputs(path: str, model: str) -> dict[str, Any]:
    """Arrays are named after the inputs. A file of test data may call them ``in_<name>``."""
    arrays = _read_arrays(path)
    interface = Interface(read_source(model).parse())
    args = {arg.name: arg for arg in (*interface.inputs, *interface.overridable)}
    if not arrays.keys() & args.keys() and any(name.startswith("in_") for name in arrays):
        arrays = {name[3:]: array for name, array in arrays.items() if name.startswith("in_")}
    for name, array in arrays.items():
        if name in args and args[name].type == "tensor(bfloat16)":
            if array.dtype == _STORED_BFLOAT16:
                arrays[name] = array.view(BFLOAT16)
            elif array.dtype.kind == "f":
                arrays[name] = array.astype(BFLOAT16)
    try:
        return interface.conform(arrays)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path!r} does not fit the model: {error}") from None


def _read_arrays(path: str) -> dict[str, Array]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            return {name: np.asarray(stored[name]) for name in stored}
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            raise ValueError(
                f"{path!r} holds Python objects, which are not loaded; save strings with dtype=str"
            ) from None
        raise ValueError(
            f"{path!r} is truncated or is not an .npz file; write it with "
            "numpy.savez(file, input_name=array)"
        ) from None
