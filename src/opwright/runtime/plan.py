"""What every way of running a lowered graph has in common."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir
import onnxruntime as ort

from opwright import _core
from opwright.dtypes import kernel_ready
from opwright.registry.values import attribute_values, constant, node_label


class Plan(Protocol):
    def run(
        self, names: list[str] | None, feeds: dict[str, Any], run_options: Any
    ) -> list[Any]: ...


@dataclass(frozen=True)
class Settings:
    label: str
    """What to call the model in an error."""
    weights_folder: Path | None
    threads: int
    tuning: Mapping[str, int]
    configure: Callable[[ort.SessionOptions], None] | None


def prepare(node: ir.Node, settings: Settings) -> tuple[_core.Node, set[int]]:
    """The native node for an ai.opwright one, and the constant inputs that it packed and kept."""
    attributes = attribute_values(node)
    for name, value in attributes.items():
        if not isinstance(value, int | float | str):
            raise TypeError(
                f"{node_label(node)}: attribute {name!r} must be a single number or string"
            )
    native = _core.Node(node.op_type, {**attributes, **settings.tuning}, node_label(node))
    absorbed = set()
    # The first input always stays: ONNX Runtime tells a node's type by it.
    for index, value in enumerate(node.inputs[1:], start=1):
        array = constant(value)
        if array is not None and native.absorb(index, kernel_ready(array)):
            absorbed.add(index)
    return native, absorbed
