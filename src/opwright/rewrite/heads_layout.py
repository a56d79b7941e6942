"""How a tensor holds its heads: the attributes `q_axes`, `q_heads`, `q_size` and `q_start`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.dtypes import Array
from opwright.registry.shape_rule import Dim
from opwright.registry.values import shape_of
from opwright.rewrite.emitter import Emitter

HEADS = "bhld"
"""Batch, heads, length and size. A final w stands for heads and size in one axis."""
_END = 2**63 - 1


@dataclass(frozen=True)
class Layout:
    axes: str = HEADS
    heads: int = 1
    size: int = 0
    start: int = 0
    """With a size or a start, only a run of the last axis is read."""

    @classmethod
    def of(cls, attributes: Mapping[str, Any], operand: str) -> "Layout":
        return cls(**{k: attributes.get(f"{operand}_{k}", v) for k, v in vars(cls()).items()})

    def attributes(self, operand: str) -> dict[str, Any]:
        usual = vars(Layout())
        return {f"{operand}_{k}": v for k, v in vars(self).items() if v != usual[k]}

    @property
    def is_wide(self) -> bool:
        return self.axes.endswith("w")

    @property
    def is_cut(self) -> bool:
        return bool(self.size or self.start)

    @property
    def _side_by_side(self) -> int:
        return self.heads if self.is_wide else 1

    @property
    def _end(self) -> int:
        return self.start + self._side_by_side * self.size if self.size else _END

    @property
    def _unfolded(self) -> str:
        return self.axes.replace("w", "hd")

    @property
    def _missing(self) -> str:
        return "".join(letter for letter in "bh" if letter not in self._unfolded)

    @property
    def _order(self) -> list[int]:
        """From the missing axes and then its own, to the usual order."""
        return [(self._missing + self._unfolded).index(letter) for letter in HEADS]

    def dims(self, shape: Sequence[Dim] | None) -> list[Dim]:
        """In the usual order."""
        own = list((None,) * len(self.axes) if shape is None else shape)
        if len(own) != len(self.axes):
            raise ValueError(f"the shape {own} does not have the axes {self.axes!r}")
        if self.is_wide or self.is_cut:
            whole = own.pop()
            filling = (whole - self.start) // self._side_by_side if isinstance(whole, int) else None
            own += *[self.heads] * self.is_wide, self.size or filling
        return [([1] * len(self._missing) + own)[axis] for axis in self._order]

    def shape(self, dims: Sequence[Dim]) -> list[Dim]:
        _, heads, _, size = dims
        width = heads * size if isinstance(heads, int) and isinstance(size, int) else None
        return [width if letter == "w" else dims[HEADS.index(letter)] for letter in self.axes]

    def read(self, x: Array) -> Array:
        x = x[..., self.start : self._end]
        if self.is_wide:
            x = x.reshape(*x.shape[:-1], self.heads, x.shape[-1] // self.heads)
        return x[(None,) * len(self._missing)].transpose(self._order)

    def write(self, heads: Array) -> Array:
        shape: Any = self.shape(heads.shape)
        return heads.transpose(np.argsort(self._order)).reshape(shape)

    def emit_read(self, g: Emitter, x: ir.Value) -> ir.Value:
        size = self.dims(shape_of(x))[-1]
        if self.is_cut:
            x = g.slice(x, self.start, self._end)
        if self.is_wide:
            kept = [0] * (len(self.axes) - 1)
            x = g.Reshape(x, [*kept, self.heads, size if isinstance(size, int) else -1])
        if self._missing:
            x = g.with_axes("Unsqueeze", x, range(len(self._missing)))
        return x if self._order == sorted(self._order) else g.Transpose(x, perm=self._order)

    def emit_write(self, g: Emitter, heads: ir.Value) -> ir.Value:
        order = np.argsort(self._order).tolist()
        x = heads if order == sorted(order) else g.Transpose(heads, perm=order)
        if self._missing:
            x = g.with_axes("Squeeze", x, range(len(self._missing)))
        if not self.is_wide:
            return x
        width = self.shape(shape_of(heads) or (None,) * 4)[-1]
        return g.Reshape(x, [*[0] * (len(self.axes) - 1), width or -1])
