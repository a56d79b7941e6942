"""A model's inputs and outputs, and the checks on what is fed to them."""

import ctypes
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from opwright import _core
from opwright.dtypes import BFLOAT16, Array, kernel_ready
from opwright.registry.array_kernel import to_array
from opwright.registry.shape_rule import Dim


@dataclass(frozen=True)
class NodeArg:
    """As ONNX Runtime describes an input or output."""

    name: str
    type: str
    shape: list[int | str | None]
    dtype: np.dtype[Any] | None = field(repr=False)
    """None for anything but a numeric tensor."""
    ranked: bool = field(repr=False)
    """Whether an empty shape means a scalar rather than an unknown rank."""


def _element_name(element_type: int) -> str:
    if element_type not in onnx.TensorProto.DataType.values():
        raise ValueError(f"the model uses element type {element_type}, which onnx does not know")
    return str(onnx.TensorProto.DataType.Name(element_type)).lower()


def _type_name(proto: onnx.TypeProto) -> str:
    match proto.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element_name(proto.tensor_type.elem_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({_element_name(proto.sparse_tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(proto.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(proto.optional_type.elem_type)})"
        case "map_type":
            key, value = proto.map_type.key_type, proto.map_type.value_type
            return f"map({_element_name(key)},{_type_name(value)})"
    return "unknown"


def describe(info: onnx.ValueInfoProto) -> NodeArg:
    tensor = info.type.tensor_type
    shape: list[int | str | None] = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    dtype = None
    if tensor.elem_type in onnx.helper.get_all_tensor_dtypes():
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if dtype != BFLOAT16 and (dtype.kind == "O" or dtype.isbuiltin != 1):
            dtype = None
    return NodeArg(info.name, _type_name(info.type), shape, dtype, tensor.HasField("shape"))


class Interface:
    def __init__(self, proto: onnx.ModelProto) -> None:
        graph = proto.graph
        defaults = {t.name for t in graph.initializer} | {
            s.values.name for s in graph.sparse_initializer
        }
        listed = [describe(info) for info in graph.input]
        self.inputs = [arg for arg in listed if arg.name not in defaults]
        self.overridable = [arg for arg in listed if arg.name in defaults and proto.ir_version >= 4]
        self.outputs = [describe(info) for info in graph.output]
        self._feedable = {arg.name: arg for arg in (*self.inputs, *self.overridable)}
        self._output_names = {arg.name for arg in self.outputs}
        self.assumed: dict[str, Sequence[Dim]] = {arg.name: arg.shape for arg in listed}
        """The shapes on which the usual plan rests."""
        self.assume({})

    def assume(self, shapes: Mapping[str, Sequence[Dim]]) -> None:
        self.assumed |= shapes
        names = [dim for shape in self.assumed.values() for dim in shape if isinstance(dim, str)]
        self.shares_names = len(set(names)) < len(names)
        inputs = [replace(arg, shape=list(self.assumed[arg.name])) for arg in self.inputs]
        self.accepts = _core.FeedCheck(list(_quick_checks(inputs))).accepts
        """The quick test: can these feeds be used just as they are?"""

    def output_names(self, names: Sequence[str]) -> list[str] | None:
        if isinstance(names, str | Mapping):
            raise TypeError("output_names must be a list of names or None, as in run(None, feeds)")
        listed = list(names)
        if not self._output_names.issuperset(listed):
            unknown = [name for name in listed if name not in self._output_names]
            raise ValueError(
                f"unknown outputs {unknown}; the model has {[arg.name for arg in self.outputs]}"
            )
        return listed or None

    def promises(self, feeds: Mapping[str, Any]) -> list[tuple[Sequence[Dim], Sequence[int]]]:
        """Each fed tensor's assumed shape, beside its own."""
        args = ((self._feedable[name], value) for name, value in feeds.items())
        return [
            (self.assumed[arg.name], value.shape)
            for arg, value in args
            if arg.ranked and hasattr(value, "ndim")
        ]

    def conform(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The same values as kernels need them, or an error that says what is wrong."""
        if not isinstance(feeds, Mapping):
            raise TypeError(
                f"feeds must map input names to arrays, not be a {type(feeds).__name__}"
            )
        missing = [
            a.name for a in self.inputs if a.name not in feeds and not a.type.startswith("optional")
        ]
        unknown = [name for name in feeds if name not in self._feedable]
        if missing or unknown:
            problems = [
                f"{what} inputs {names}"
                for what, names in (("missing", missing), ("unknown", unknown))
                if names
            ]
            raise ValueError(f"{' and '.join(problems)}; the model takes {list(self._feedable)}")
        defaults = {arg.name for arg in self.overridable}
        return {
            name: _conform(self._feedable[name], value)
            for name, value in feeds.items()
            if value is not None or name not in defaults
        }


def _quick_checks(inputs: Sequence[NodeArg]) -> Iterator[tuple[str, object, list[int] | None]]:
    names = Counter(dim for arg in inputs for dim in arg.shape if isinstance(dim, str))
    shared = {name: -2 - i for i, name in enumerate(n for n, count in names.items() if count > 1)}
    for arg in inputs:
        sizes = [dim if isinstance(dim, int) else shared.get(dim or "", -1) for dim in arg.shape]
        yield arg.name, arg.dtype, sizes if arg.ranked else None


def are_kept(promises: Iterable[tuple[Sequence[Dim], Sequence[int]]]) -> bool:
    """Is each shape as declared, with one size to each name?"""
    sizes: dict[str, int] = {}
    return all(
        len(declared) == len(found)
        and all(
            dim is None or size == (sizes.setdefault(dim, size) if isinstance(dim, str) else dim)
            for dim, size in zip(declared, found, strict=True)
        )
        for declared, found in promises
    )


def array_of(value: Any) -> Array:
    """An OrtValue's tensor. Its own ``numpy`` lacks bfloat16."""
    if value.data_type() != "tensor(bfloat16)":
        return np.asarray(value.numpy())
    content = ctypes.string_at(value.data_ptr(), BFLOAT16.itemsize * math.prod(value.shape()))
    return np.frombuffer(content, BFLOAT16).reshape(value.shape())


def _conform(arg: NodeArg, value: Any) -> Any:
    if arg.dtype is None:
        return _native_order(value)
    label = f"input {arg.name!r}"
    if value is None:
        raise TypeError(f"{label} is None, but the model has no default for it")
    if type(value).__name__ == "OrtValue":
        value = array_of(value)
    array = to_array(label, value)
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        array = _typed(label, array, arg.dtype)
    array = kernel_ready(array)
    if array.dtype != arg.dtype:
        raise TypeError(
            f"{label} is {array.dtype} but the model takes {arg.dtype}; "
            f"convert it with .astype('{arg.dtype}')"
        )
    if arg.shape:  # ONNX Runtime takes any shape for a scalar
        wanted = f"the model takes {arg.shape}"
        if array.ndim != len(arg.shape):
            raise ValueError(
                f"{label} has rank {array.ndim} (shape {list(array.shape)}) but {wanted}"
            )
        for axis, (size, declared) in enumerate(zip(array.shape, arg.shape, strict=True)):
            if isinstance(declared, int) and size != declared:
                raise ValueError(
                    f"{label} has size {size} on axis {axis} "
                    f"(shape {list(array.shape)}) but {wanted}"
                )
    return array


def _typed(label: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Plain Python numbers take the input's type, unless that would change a whole number."""
    if array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        typed = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(typed, array):
        raise TypeError(f"{label} holds numbers that are not {dtype}")
    return typed


def _native_order(value: Any) -> Any:
    """ONNX Runtime silently misreads big-endian arrays, inside sequences too."""
    if isinstance(value, np.ndarray):
        return kernel_ready(value)
    return [_native_order(item) for item in value] if isinstance(value, list) else value
