"""The backend of a kernel that a user has compiled."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.dtypes import usage_name
from opwright.registry.backends import Backend, NativeBackend
from opwright.registry.options import Options
from opwright.registry.values import dtype_name

COMPILED = "CompiledKernel"


def _mixed_types(node: ir.Node) -> str | None:
    types = {dtype_name(value) for value in (*node.inputs, *node.outputs) if value} - {None}
    return "a compiled kernel's tensors all have one type" if len(types) > 1 else None


@dataclass(frozen=True, kw_only=True, eq=False)
class CompiledBackend(NativeBackend):
    name: str = "compiled"
    op_type: str = COMPILED
    merit: str = "the C++ kernel that was compiled for it"
    declines: Callable[[ir.Node], str | None] = _mixed_types
    own_family: str
    isa: str
    outputs: int
    attributes_of: Callable[[ir.Node], Mapping[str, Any]]
    kernels: Mapping[str, int] = field(hash=False)
    """By type, the number that the library knows each by."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", self.own_family)
        object.__setattr__(self, "dtypes", tuple(self.kernels))

    def attributes(self, dtype: str, own: Mapping[str, Any]) -> dict[str, int | float | str]:
        """Those of the library's node. The prefix keeps the user's names apart from ours."""
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in own.items()}
        scalars = {f"user.{k}": v for k, v in plain.items() if isinstance(v, int | float | str)}
        return {"kernel": self.kernels[dtype], **scalars}

    def target(self, options: Options) -> dict[str, str]:
        return {}

    def kernel_name(self, dtype: str, options: Options) -> str:
        return usage_name(self.family, dtype, self.isa)

    def kernel_of(self, node: ir.Node, options: Options, **changed: str) -> str:
        return self.kernel_name(self._dtype_of(node), options)

    def configure(self, node: ir.Node, options: Options) -> str | None:
        attributes = self.attributes(self._dtype_of(node), self.attributes_of(node))
        node.attributes.clear()
        node.attributes.update({a.name: a for a in ir.convenience.convert_attributes(attributes)})
        # The kernel writes every output, whichever of them the model reads.
        node.resize_outputs(self.outputs)
        for index, value in enumerate(node.outputs):
            value.name = value.name or f"{node.name}/unread_{index}/{id(value):x}"
        return None

    def obstacle(self, dtype: str, options: Options) -> str | None:
        if options.cpu.isas.index(options.isa) < options.cpu.isas.index(self.isa):
            return f"its kernel was compiled for {self.isa}, which isa={options.isa!r} rules out"
        return Backend.obstacle(self, dtype, options)

    def _dtype_of(self, node: ir.Node) -> str:
        return dtype_name(node.inputs[0]) or self.dtypes[0]
