"""Says where a pattern stops matching, at places where most of it does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from opwright.registry.values import node_label


@dataclass
class _Walk:
    """Follows a pattern backwards, past whatever does not fit."""

    nodes: dict[Any, ir.Node] = field(default_factory=dict)
    variables: dict[str, ir.Value] = field(default_factory=dict)
    stops: list[str] = field(default_factory=list)

    def node(self, wanted: Any, node: ir.Node) -> None:
        self.nodes[wanted] = node
        for name, pattern in wanted.attributes.items():
            given = node.attributes.get(name)
            if given is None and not pattern.can_match_none:
                self.stops.append(f"{node_label(node)} does not state {name}")
            elif given is not None and not pattern.matches(given):
                self.stops.append(f"{node_label(node)} has {name}={given.value!r}, not {pattern}")
        given_count = len(node.inputs)
        if given_count != len(wanted.inputs) and not wanted.allow_other_inputs:
            count = f"{given_count} input{'s' * (given_count != 1)}"
            self.stops.append(f"{node_label(node)} has {count}, not {len(wanted.inputs)}")
        for pattern, value in zip(wanted.inputs, node.inputs, strict=False):
            if pattern is not None and value is not None:
                self._value(pattern, value, node)

    def _value(self, pattern: Any, value: ir.Value, reader: ir.Node) -> None:
        wanted, maker = pattern.producer(), value.producer()
        if wanted is None:
            first = self.variables.setdefault(pattern.name, value) if pattern.name else value
            if first is not value:
                self.stops.append(f"{pattern.name} would be both {first.name!r} and {value.name!r}")
        elif maker is None or not _is(wanted, maker) or self.nodes.get(wanted, maker) is not maker:
            source = f"comes from {node_label(maker)}" if maker else "no node computes"
            same = "the same " * (wanted in self.nodes)
            self.stops.append(
                f"{node_label(reader)} reads {value.name!r}, which {source}, where the pattern has "
                f"{same}{wanted.op_type}"
            )
        elif wanted not in self.nodes:
            self.node(wanted, maker)


def _is(wanted: Any, node: ir.Node) -> bool:
    return bool(wanted.op_type == node.op_type and wanted.domain.matches(node.domain))


def _walks(variant: Any, node: ir.Node) -> Iterator[_Walk]:
    last = variant.output_nodes[0]
    if _is(last, node):
        (walk := _Walk()).node(last, node)
        yield walk
    # All but the last node may be there.
    readers = [reader for value in node.outputs for reader in value.consumers()]
    for wanted in (value.producer() for value in last.inputs if value is not None):
        if wanted and _is(wanted, node) and not any(_is(last, reader) for reader in readers):
            (walk := _Walk()).node(wanted, node)
            found = f"{node_label(readers[0])} follows" if readers else "nothing follows"
            walk.stops.append(f"{found} {node_label(node)}, where the pattern has {last.op_type}")
            yield walk


def near_miss(variants: Iterable[Any], node: ir.Node) -> tuple[list[ir.Node], str] | None:
    """The nodes that do match, this one first, and the reason why the rest does not."""
    tried = [(walk, len(variant)) for variant in variants for walk in _walks(variant, node)]
    close = [(w, size) for w, size in tried if w.stops and 2 * len(w.nodes) >= max(size, 3)]
    if not close:
        return None
    walk, size = max(close, key=lambda pair: (len(pair[0].nodes), -len(pair[0].stops)))
    counted = f"{len(walk.nodes)} of the pattern's {size} nodes are there, but {walk.stops[0]}"
    return list(walk.nodes.values()), counted
