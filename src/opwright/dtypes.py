"""The element types that kernels take, by NumPy's names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.typing as npt

from opwright import _core

Array: TypeAlias = npt.NDArray[Any]

BFLOAT16: np.dtype[Any]
"""Made on first use, since importing ml_dtypes takes several times as long as all the rest."""
HALF_TYPES = ("float16", "bfloat16")
FLOAT_TYPES = ("float32", "float64", *HALF_TYPES)
SHORT_NAMES = _core.short_names()


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "BFLOAT16":
            raise AttributeError(name)
        return np.dtype(import_module("ml_dtypes").bfloat16)


def usage_name(family: str, dtype: str, target: str) -> str:
    """``cdist.f32.avx2``: the target is an ISA, or the name of a backend written in Python."""
    return f"{family}.{SHORT_NAMES.get(dtype, dtype)}.{target}"


def epsilon(dtype: npt.DTypeLike) -> float:
    """The gap between 1 and the next value. NumPy's own finfo does not know bfloat16."""
    return float(import_module("ml_dtypes").finfo(dtype).eps)


def kernel_ready(array: Array, dtype: npt.DTypeLike | None = None) -> Array:
    """The same values C-contiguous, aligned and native-endian; copied only if need be."""
    if dtype is None:
        dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    ready = np.asarray(array, dtype, order="C")
    return ready if ready.flags.aligned else ready.copy()
