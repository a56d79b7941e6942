"""Makes up inputs that a model will accept."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from opwright.measure.timing import at_least
from opwright.runtime.interface import Interface, describe

_BATCH, _CHANNELS, _IMAGE_SIDE, _OTHER_SIZE = 8, 3, 224, 16
_SEQUENCE_LENGTH = 3
_CACHE = "past|cache"
_WORDS = ("the", "quick", "search", "finds", "near", "points", "in", "town")
_VOCABULARIES = ("cats_strings", "keys_strings", "pool_strings", "string_vocabulary")
_KEEPS_VALUES = ("Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def make_feeds(
    model: onnx.ModelProto, dims: Mapping[str, int] | None = None, seed: int = 0
) -> tuple[dict[str, Any], dict[str, int]]:
    """Feeds for every required input, and the size that each symbolic dimension was given.

    A first axis without a name is called ``batch``, and any other ``<input>.<axis>``.
    """
    at_least("seed", seed, 0)
    given = dict(dims or {})
    for name, size in given.items():
        at_least(f"dimension {name!r}", size, 0)
    maker = _Maker(model.graph, given, np.random.default_rng(seed))
    required = {a.name for a in Interface(model).inputs if not a.type.startswith("optional")}
    feeds = {i.name: maker.value(i.name, i.type) for i in model.graph.input if i.name in required}
    maker.cover_the_cache(feeds, model.graph.input)
    if unknown := [name for name in given if name not in maker.sizes]:
        known = ", ".join(map(repr, maker.sizes)) or "none"
        raise ValueError(f"the model has no dimension {unknown[0]!r}; its free ones are: {known}")
    return feeds, maker.sizes


class _Maker:
    def __init__(
        self, graph: onnx.GraphProto, given: Mapping[str, int], rng: np.random.Generator
    ) -> None:
        self._graph, self._given, self._rng = graph, given, rng
        self.sizes: dict[str, int] = {}
        self._readers = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)

    def value(self, name: str, kind: onnx.TypeProto) -> Any:
        match kind.WhichOneof("value"):
            case "tensor_type":
                return self._tensor(name, kind)
            case "sequence_type":
                element = kind.sequence_type.elem_type
                return [self.value(name, element) for _ in range(_SEQUENCE_LENGTH)]
            case "map_type":
                strings = kind.map_type.key_type == onnx.TensorProto.STRING
                keys: Any = self._words() if strings else range(_SEQUENCE_LENGTH)
                return {key: self._rng.standard_normal() for key in keys}
        raise ValueError(f"cannot make up a value for input {name!r}; pass the feeds")

    def cover_the_cache(self, feeds: dict[str, Any], inputs: Iterable[onnx.ValueInfoProto]) -> None:
        """A decoder's mask is as long as its past and new tokens together."""

        def length(pattern: str, ranks: tuple[int, ...], axis: int) -> int | None:
            own = (v for n, v in feeds.items() if re.search(pattern, n) and "encoder" not in n)
            return next((v.shape[axis] for v in own if getattr(v, "ndim", 0) in ranks), None)

        past, new = length(_CACHE, (3, 4, 5), -2), length("input_ids|embeds|tokens", (2, 3), 1)
        args = list(map(describe, inputs))
        for arg in args if past is not None and new is not None else ():
            name = arg.name
            if "mask" not in name or "encoder" in name or len(arg.shape) < 2 or name not in feeds:
                continue
            dim = arg.shape[-1] or f"{name}.{len(arg.shape) - 1}"
            shared = any(dim in other.shape for other in args if other is not arg)
            if isinstance(dim, str) and (shared or dim not in self._given):
                total = (past or 0) + (new or 0)
                feeds[name] = np.ones((*feeds[name].shape[:-1], total), feeds[name].dtype)
                if not shared:
                    self.sizes[dim] = total

    def _tensor(self, name: str, kind: onnx.TypeProto) -> Any:
        arg = describe(onnx.ValueInfoProto(name=name, type=kind))
        declared = arg.shape if arg.ranked else [None, None]
        shape = [
            size
            if isinstance(size, int)
            else self._size(size or (f"{name}.{axis}" if axis else "batch"), axis, len(declared))
            for axis, size in enumerate(declared)
        ]
        if arg.type == "tensor(string)":
            return np.asarray(self._rng.choice(self._words(), shape), object)
        if arg.dtype is None:
            raise ValueError(f"cannot make up a {arg.type} for input {name!r}; pass the feeds")
        return np.asarray(self._numbers(name, shape, arg.dtype)).astype(arg.dtype)

    def _size(self, name: str, axis: int, rank: int) -> int:
        if name not in self.sizes:
            terms = [term.strip() for term in name.split("+")]
            if name in self._given:
                size = self._given[name]
            elif len(terms) > 1:  # as in a decoder's "past_length + 1"
                size = sum(int(t) if t.isdecimal() else self._size(t, axis, 0) for t in terms)
            elif re.search("seq|len|tok|past|cache", name, re.IGNORECASE):
                size = _OTHER_SIZE
            elif axis == 0:
                size = _BATCH
            elif rank == 4:
                size = _CHANNELS if axis == 1 else _IMAGE_SIDE
            else:
                size = _OTHER_SIZE
            self.sizes[name] = size
        return self.sizes[name]

    def _numbers(self, name: str, shape: list[int], dtype: np.dtype[Any]) -> Any:
        words = name.lower()
        if "mask" in words:
            return np.ones(shape)
        if dtype.kind not in "biu":
            return self._rng.standard_normal(shape)
        if re.search("token_type|type_id|segment", words):
            return np.zeros(shape)
        if "position" in words and shape:
            return np.broadcast_to(np.arange(shape[-1]), shape)
        if dtype.kind == "b":
            return self._rng.integers(2, size=shape)
        # Without a table to go by: any byte for pixels, and otherwise what suits any index.
        end = self._table_rows(name) or (256 if dtype.itemsize == 1 else 2)
        return self._rng.integers(min(end, np.iinfo(dtype).max + 1), size=shape)

    def _table_rows(self, name: str) -> int | None:
        """The length of the shortest table that this value indexes, as token ids do."""
        tables = {tensor.name: tensor.dims for tensor in self._graph.initializer}
        lengths, pending, seen = [], [name], {name}
        while pending:
            value = pending.pop()
            for node in self._readers[value]:
                if node.op_type == "Gather" and tables.get(node.input[0]):
                    axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
                    lengths.append(tables[node.input[0]][axis])
                elif node.op_type in _KEEPS_VALUES and node.input[0] == value:
                    pending.extend(set(node.output) - seen)
                    seen.update(node.output)
        return min(lengths, default=None)

    def _words(self) -> list[str]:
        """The model's own vocabulary, if it has one."""
        known = [
            word.decode(errors="replace")
            for node in self._graph.node
            for attribute in node.attribute
            if attribute.name in _VOCABULARIES
            for word in attribute.strings
        ]
        return known or list(_WORDS)
