"""What the C++ nodes declare of themselves, in the registry's terms."""

from collections.abc import Sequence
from typing import cast

from opwright import _core
from opwright.registry.node_types import node_types
from opwright.registry.operator import Memory
from opwright.registry.schema import Attribute, Parameter, Schema
from opwright.registry.shape_rule import ShapeContext

_KINDS = {int: "int", float: "float", str: "string"}


def native_schema(op_type: str, description: str) -> Schema:
    declared = node_types()[op_type]
    columns = list(zip(*((*s.inputs, *s.outputs) for s in declared.signatures), strict=True))
    # Ports whose types vary together share a letter.
    varying = dict.fromkeys(column for column in columns if len(set(column)) > 1)
    letters = dict(zip(varying, "TWUV", strict=False))
    ports = [
        Parameter(port.name, letters.get(column, column[0]), port.meaning, port.optional)
        for port, column in zip((*declared.inputs, *declared.outputs), columns, strict=True)
    ]
    return Schema(
        description=description,
        inputs=tuple(ports[: len(declared.inputs)]),
        outputs=tuple(ports[len(declared.inputs) :]),
        type_constraints={name: tuple(dict.fromkeys(column)) for column, name in letters.items()},
        combinations=tuple(tuple(signature.inputs) for signature in declared.signatures),
        attributes=tuple(map(_attribute, declared.attributes)),
    )


def _attribute(spec: _core.AttributeSpec) -> Attribute:
    return Attribute(
        spec.name,
        _KINDS[type(spec.usual)],
        None if spec.required else spec.usual,
        spec.meaning,
        tuple(spec.allowed),
        spec.required,
    )


def tile_memory(op_type: str) -> Memory:
    """For an operator that is adapted to this node, and holds nothing else."""
    return Memory(per_worker=node_types()[op_type].worker_bytes)


def native_memory(op_type: str) -> Memory:
    def workspace(context: ShapeContext) -> int:
        dtypes = [info.dtype if info else None for info in context.inputs]
        shapes = [cast("Sequence[int]", info.shape) if info else () for info in context.inputs]
        try:
            return _core.Node(op_type, context.attributes).workspace(dtypes, shapes)
        except (TypeError, ValueError):
            return 0  # the kernel does not take this node, so it runs elsewhere

    return Memory(workspace, node_types()[op_type].worker_bytes)
