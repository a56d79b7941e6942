"""Asks the C++ nodes for their types and their kernels' names."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from opwright import _core

AttributeItems: TypeAlias = tuple[tuple[str, int | float | str], ...]

node_types = cache(_core.node_types)


def native_dtypes(op_type: str) -> tuple[str, ...]:
    """The types that a node's first input may have."""
    return tuple(dict.fromkeys(s.inputs[0] for s in node_types()[op_type].signatures))


def input_places(op_type: str, *names: str) -> tuple[int, ...]:
    """Where those inputs stand among a node's."""
    declared = [port.name for port in node_types()[op_type].inputs]
    return tuple(map(declared.index, names))


def signature_for(op_type: str, dtypes: Sequence[str | None]) -> _core.Signature:
    """The first one that fits the inputs' types, as far as they are known.

    If none does, any will do: the node itself refuses those inputs, and says what it takes.
    """
    signatures = node_types()[op_type].signatures
    for signature in signatures:
        if all(given in (None, t) for given, t in zip(dtypes, signature.inputs, strict=False)):
            return signature
    return signatures[0]


def hosted_name(op_type: str, dtypes: Sequence[str | None] = ()) -> str:
    """What ONNX Runtime and saved models call a node."""
    return node_types()[op_type].hosted_name(signature_for(op_type, dtypes))


class KernelFacts(NamedTuple):
    name: str
    """Its usage name."""
    features: tuple[str, ...]
    """Of the CPU, which it may use."""


@lru_cache(maxsize=1024)
def kernel_facts(
    op_type: str, dtypes: tuple[str | None, ...], attributes: AttributeItems
) -> KernelFacts:
    """Of what such a node would run here."""
    examples = {a.name: a.usual for a in node_types()[op_type].attributes if a.required}
    node = _core.Node(op_type, {**examples, **dict(attributes)})
    inputs = signature_for(op_type, dtypes).inputs
    return KernelFacts(node.kernel_name(inputs), tuple(node.features(inputs)))


@lru_cache(maxsize=256)
def family_of(hosted_name: str) -> str | None:
    """None for an operator that is not ours."""
    name = hosted_name.removesuffix("_out").removesuffix("_in")
    for declared in node_types().values():
        if name in (declared.name, *map(declared.hosted_name, declared.signatures)):
            return declared.family
    return None
