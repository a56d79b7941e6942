"""One lookup for the schemas of standard and registered operators. It only reads onnx's."""

import difflib
from functools import cache

import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from opwright.arguments import text, whole_number
from opwright.registry import store
from opwright.registry.schema import Attribute, Parameter, Schema


def schema(op_type: str, domain: str = "", opset: int | None = None) -> Schema:
    """An operator's schema in that version of its domain; by default, in the latest."""
    op_type, domain = text("op_type", op_type), canonical_domain(domain)
    version = None if opset is None else whole_number("opset", opset)
    operator = store.find_operator(domain, op_type)
    if operator is not None and operator.schema is not None:
        if version is None or version >= operator.schema.since:
            return operator.schema
        first = operator.schema.since
    elif versions := _onnx_versions().get((domain, op_type)):
        if usable := [v for v in versions if version is None or v <= version]:
            return _from_onnx(op_type, domain, max(usable))
        first = min(versions)
    else:
        raise ValueError(_not_found(op_type, domain))
    raise ValueError(f"{op_type} exists from opset {first} of its domain, not in opset {version}")


def canonical_domain(domain: str) -> str:
    return "" if text("domain", domain) == "ai.onnx" else domain


def domains_of(op_type: str) -> list[str]:
    """The domains that have an operator of this name."""
    return sorted(domain for domain, name in _known() if name == op_type)


def _known() -> set[tuple[str, str]]:
    return {*_onnx_versions(), *((o.domain, o.op_type) for o in store.all_operators())}


def _not_found(op_type: str, domain: str) -> str:
    problem = f"there is no operator {op_type!r} in domain {domain!r}"
    if elsewhere := domains_of(op_type):
        return f"{problem}; pass domain={elsewhere[0]!r}"
    close = difflib.get_close_matches(op_type, {name for _, name in _known()}, n=1)
    return f"{problem}; did you mean {close[0]!r}?" if close else problem


@cache
def _onnx_versions() -> dict[tuple[str, str], list[int]]:
    versions: dict[tuple[str, str], list[int]] = {}
    for found in onnx.defs.get_all_schemas_with_history():
        versions.setdefault((found.domain, found.name), []).append(found.since_version)
    return versions


@cache
def _from_onnx(op_type: str, domain: str, version: int) -> Schema:
    found = onnx.defs.get_schema(op_type, version, domain)
    return Schema(
        inputs=tuple(map(_parameter, found.inputs)),
        outputs=tuple(map(_parameter, found.outputs)),
        type_constraints={
            constraint.type_param_str: tuple(map(_type_name, constraint.allowed_type_strs))
            for constraint in found.type_constraints
        },
        attributes=tuple(_attribute(found.attributes[name]) for name in sorted(found.attributes)),
        description=found.doc or "",
        since=found.since_version,
        op_type=op_type,
        domain=domain,
    )


def _type_name(spelling: str) -> str:
    """NumPy's name for ``tensor(float)``. Other kinds of value keep ONNX's spelling."""
    if not spelling.startswith("tensor("):
        return spelling
    element = spelling.removeprefix("tensor(").removesuffix(")")
    known = ir.DataType.__members__.get(element.upper())
    return element if known is None or element == "string" else known.numpy().name


def _parameter(formal: OpSchema.FormalParameter) -> Parameter:
    variadic = formal.option == OpSchema.FormalParameterOption.Variadic
    optional = formal.option == OpSchema.FormalParameterOption.Optional
    return Parameter(
        formal.name,
        _type_name(formal.type_str),
        formal.description,
        optional=optional or (variadic and formal.min_arity == 0),
        variadic=variadic,
    )


def _attribute(formal: OpSchema.Attribute) -> Attribute:
    has_default = formal.default_value.type != onnx.AttributeProto.UNDEFINED
    return Attribute(
        formal.name,
        str(formal.type).removeprefix("AttrType.").lower(),
        ir.serde.deserialize_attribute(formal.default_value).value if has_default else None,
        formal.description,
        required=formal.required,
    )
