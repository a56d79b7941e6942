"""Calls a native node on arrays as users have them."""

from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt

from opwright import _core
from opwright.arguments import text, thread_count
from opwright.dtypes import FLOAT_TYPES, Array, kernel_ready
from opwright.registry.node_types import native_dtypes, node_types
from opwright.registry.tuning import Tuning, resolve_tuning

# The node, the type of its result, and its inputs.
_Call = tuple[str, np.dtype[Any], list[Array | None]]


def to_array(name: str, value: Any) -> Array:
    """``np.asarray``, refusing what that would silently lose."""
    if type(value) is np.ndarray and value.dtype != object:
        return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.getmask(value).any():
        raise ValueError(f"{name} has masked values; fill or drop them first")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None
    # A DataFrame with nullable columns arrives as objects, though it may hold only numbers.
    return np.array(array.tolist()) if array.dtype == object and array.size else array


@lru_cache
def _name(dtype: np.dtype[Any]) -> str:
    return dtype.name  # NumPy takes longer over this than a small kernel takes


@lru_cache(maxsize=256)
def _node(op_type: str, label: str, attributes: tuple[tuple[str, Any], ...]) -> _core.Node:
    return _core.Node(op_type, dict(attributes), label)


class ArrayKernel:
    def __init__(
        self,
        label: str,
        op_type: str,
        optional: Collection[str] = (),
        as_given: Collection[str] = (),
        mixed: str | None = None,
    ) -> None:
        """``optional`` inputs may be None. Those ``as_given`` need not have the others' type.

        The node ``mixed`` takes over where floating-point inputs would have to be widened.
        """
        self._mixed = mixed
        self._optional, self._as_given = optional, as_given
        self._outputs = sum(not port.optional for port in node_types()[op_type].outputs)
        self._label = label
        self._op_type = op_type
        self._dtypes = native_dtypes(op_type)

    def __call__(
        self,
        inputs: Mapping[str, npt.ArrayLike | None],
        attributes: dict[str, int | float | str],
        out: Array | None,
        threads: int | None,
        isa: str | None,
        tuning: Tuning | None,
    ) -> Any:
        op_type, dtype, ready = self._as_they_are(inputs) or self._converted(inputs)
        if out is not None:
            self._check_out(out, dtype)
        if isa is not None:
            attributes["isa"] = text("isa", isa)
        attributes.update(resolve_tuning(tuning))
        node = _node(op_type, self._label, tuple(attributes.items()))
        return node.run(tuple(ready), out, thread_count(threads), self._outputs)

    def _as_they_are(self, inputs: Mapping[str, Any]) -> _Call | None:
        """A short cut for arrays of one native type: promotion takes longer than a small kernel."""
        dtype = None
        ready: list[Array | None] = []
        for name, value in inputs.items():
            if value is None and name in self._optional:
                ready.append(None)
            elif type(value) is np.ndarray and (dtype is None or value.dtype is dtype):
                dtype = value.dtype
                if not dtype.isnative or _name(dtype) not in self._dtypes:
                    return None
                ready.append(kernel_ready(value))
            else:
                return None
        return None if dtype is None else (self._op_type, dtype, ready)

    def _converted(self, inputs: Mapping[str, Any]) -> _Call:
        typed = {n: v for n, v in inputs.items() if v is not None or n not in self._optional}
        arrays = {name: to_array(name, value) for name, value in typed.items()}
        for name in self._as_given:
            typed.pop(name, None)
        op_type = self._op_type
        if self._mixed and (widest := self._widest(arrays.values())):
            op_type, dtype, typed = self._mixed, widest, {}
        else:
            dtype = self._common_type(typed, [arrays[name] for name in typed])
        ready = [
            kernel_ready(arrays[n], dtype if n in typed else None) if n in arrays else None
            for n in inputs
        ]
        return op_type, dtype, ready

    def _widest(self, arrays: Iterable[Array]) -> np.dtype[Any] | None:
        """The type that the mixed node would compute in, if it is needed."""
        names = {_name(array.dtype) for array in arrays}
        if (len(names) == 1 and names <= set(self._dtypes)) or not names <= set(FLOAT_TYPES):
            return None
        return np.dtype(np.float64 if "float64" in names else np.float32)

    def _common_type(self, inputs: Mapping[str, Any], arrays: list[Array]) -> np.dtype[Any]:
        try:
            # A Python number takes the type of the arrays beside it, as in NumPy's arithmetic.
            pairs = zip(inputs.values(), arrays, strict=True)
            dtype = np.result_type(*[v if type(v) in (int, float) else a for v, a in pairs])
        except TypeError:
            dtype = np.dtype(object)
        if _name(dtype) in self._dtypes:
            return dtype
        # Plain lists have no type of their own to follow.
        if dtype.kind in "iuf" and all(
            type(v) in (list, tuple, int, float) for v in inputs.values()
        ):
            return np.dtype(np.float64 if "float64" in self._dtypes else np.float32)
        given = ", ".join(f"{n} is {a.dtype.name}" for n, a in zip(inputs, arrays, strict=True))
        raise TypeError(
            f"{self._label}: {given}, which do not promote to a supported type "
            f"({', '.join(self._dtypes)}); convert them with astype"
        )

    def _check_out(self, out: object, dtype: np.dtype[Any]) -> None:
        if not isinstance(out, np.ndarray):
            raise TypeError(f"{self._label}: out must be a NumPy array, not {type(out).__name__}")
        if out.dtype != dtype:
            raise TypeError(f"{self._label}: out is {out.dtype} but the result is {dtype}")
        if not (out.flags.c_contiguous and out.flags.aligned):
            raise ValueError(f"{self._label}: out must be C-contiguous and aligned")
