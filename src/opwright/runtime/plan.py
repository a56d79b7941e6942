"""What every way of running a lowered graph has in common."""

from collections.abc import Mapping
from typing import Any, Protocol

import onnx_ir as ir

from opwright import _core
from opwright.dtypes import SHORT_NAMES, kernel_ready
from opwright.registry.values import attribute_values, node_label
from opwright.rewrite.constants import constant
from opwright.runtime.host_options import Configure, HostOptions


class Plan(Protocol):
    def run(
        self, names: list[str] | None, feeds: dict[str, Any], run_options: Any
    ) -> list[Any]: ...


class Settings:
    def __init__(
        self, label: str, threads: int, tuning: Mapping[str, int], configure: Configure | None
    ) -> None:
        self.label = label
        """What to call the model in an error."""
        self.threads, self.tuning, self._configure = threads, tuning, configure
        self.first_host = HostOptions(threads, configure)
        """Made before any plan, since ``configure`` may change the weights."""
        self._unused = [self.first_host]

    def take_host(self) -> HostOptions:
        """Options for one session of ONNX Runtime."""
        return self._unused.pop() if self._unused else HostOptions(self.threads, self._configure)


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
