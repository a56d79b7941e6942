"""Keys that are equal for nodes of which inference must say the same, as layers repeat."""

from collections.abc import Hashable, Sequence

import onnx_ir as ir

from opwright.dtypes import Array
from opwright.graph.shapes.facts import MOST_CONTENTS, Fact

_LARGEST_TENSOR = 1 << 12  # bytes
_KINDS = ir.AttributeType
_NUMBERS_AND_TEXT = frozenset((_KINDS.FLOAT, _KINDS.INT, _KINDS.STRING))
_LISTS = frozenset((_KINDS.FLOATS, _KINDS.INTS, _KINDS.STRINGS))


def form_of(node: ir.Node) -> Hashable:
    """All of a node but its inputs."""
    return (
        node.op_identifier(),
        tuple([value.name == "" for value in node.outputs]),
        tuple([(name, _setting(a)) for name, a in node.attributes.data.items()]),
    )


def question_of(node: ir.Node, facts: Sequence[Fact | None]) -> Hashable:
    return form_of(node), *[
        fact and (fact.dtype, fact.shape, _contents(fact.contents), str(fact.other_type))
        for fact in facts
    ]


def _contents(array: Array | None) -> Hashable:
    if array is None:
        return None
    return tuple(array.flat) if array.dtype == object else array.tobytes()


def _setting(attribute: ir.Attr) -> Hashable:
    kind, value = attribute.type, attribute.value
    if kind in _NUMBERS_AND_TEXT:
        return kind, repr(value)  # which tells 0.0 from -0.0
    if kind in _LISTS:
        return kind, repr(value) if len(value) <= MOST_CONTENTS else tuple(value)
    if isinstance(value, ir.serde.TensorProtoTensor) and value.raw.ByteSize() < _LARGEST_TENSOR:
        return value.raw.SerializeToString()
    return object()  # equal to no other
