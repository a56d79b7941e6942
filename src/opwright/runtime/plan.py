"""What every way of running a lowered graph has in common."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import onnx_ir as ir

from opwright import _core
from opwright.dtypes import SHORT_NAMES, kernel_ready
from opwright.registry.values import attribute_values, node_label
from opwright.rewrite.constants import constant
from opwright.runtime.host_options import Host

Run: TypeAlias = Callable[[list[str] | None, dict[str, Any], Any], list[Any]]

_ABSENT = -1


class Plan(Protocol):
    def run(
        self, names: list[str] | None, feeds: dict[str, Any], run_options: Any
    ) -> list[Any]: ...


class Settings:
    def __init__(
        self,
        label: str,
        threads: int,
        tuning: Mapping[str, int],
        new_host: Callable[[], Host],
        *,
        drop_in: bool = False,
    ) -> None:
        self.label = label
        """What to call the model in an error."""
        self.threads, self.tuning, self._new_host = threads, tuning, new_host
        self.drop_in = drop_in
        """The plan must be one session of ONNX Runtime, with the model's own inputs and outputs."""
        self.first_host = new_host()
        """Made before any plan, since the options may change the weights."""
        self._unused = [self.first_host]

    def take_host(self) -> Host:
        return self._unused.pop() if self._unused else self._new_host()


def number_slots(values: Iterable[ir.Value]) -> dict[ir.Value | None, int]:
    """Where native steps find each value. None is an input that a step goes without."""
    return {None: _ABSENT, **{value: index for index, value in enumerate(values)}}


def prepare(node: ir.Node, settings: Settings) -> tuple[_core.Node, set[int]]:
    """The native node for an ai.opwright one, and the constant inputs that it packed and kept."""
    attributes = attribute_values(node)
    for name, value in attributes.items():
        if not isinstance(value, int | float | str):
            raise TypeError(
                f"{node_label(node)}: attribute {name!r} must be a single number or string"
            )
    native = _core.Node(node.op_type, {**attributes, **settings.tuning}, node_label(node))
    # The first input always stays: ONNX Runtime tells a node's type by it.
    constants = [None, *map(constant, node.inputs[1:])]
    for index, array in enumerate(constants):
        if array is not None and array.dtype.name not in SHORT_NAMES:
            raise TypeError(
                f"{node_label(node)}: input {index} is {array.dtype}; no kernel takes that"
            )
    offered = tuple(None if array is None else kernel_ready(array) for array in constants)
    return native, set(native.absorb(offered))
