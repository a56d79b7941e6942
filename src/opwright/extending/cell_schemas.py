"""Turns the strings, dicts and lambdas of a notebook cell into a schema."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from opwright.registry.schema import Attribute, Parameter, Schema

_ATTRIBUTE_TYPES = ("int", "float", "string", "ints", "floats", "strings")


def require_keys(what: str, given: object, required: Sequence[str], *optional: str) -> None:
    known = (*required, *optional)
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} must be a dict with keys among {', '.join(known)}, not {given!r}")
    for key in given:
        if key not in known:
            raise ValueError(f"{what} has an unknown key {key!r}; the keys are {', '.join(known)}")
    for key in required:
        if not given.get(key):
            raise ValueError(f"{what} needs {key!r}")


def make_schema(fields: Mapping[str, Any]) -> Schema:
    require_keys("schema", fields, ("inputs", "outputs"), "types", "attributes", "description")
    types = fields.get("types", ("float32", "float64"))
    constraints = {
        name: tuple(map(_dtype, listed(dtypes)))
        for name, dtypes in (types if isinstance(types, Mapping) else {"T": types}).items()
    }
    inputs, outputs = (_parameters(fields[role], constraints) for role in ("inputs", "outputs"))
    attributes = fields.get("attributes", {})
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes must map each name to its default, not be {attributes!r}")
    used = {parameter.type for parameter in (*inputs, *outputs)}
    return Schema(
        inputs,
        outputs,
        {name: dtypes for name, dtypes in constraints.items() if name in used},
        tuple(_attribute(*item) for item in attributes.items()),
        str(fields.get("description", "")),
    )


def listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def _dtype(given: Any) -> str:
    try:
        return str(np.dtype(given).name)
    except TypeError:
        raise ValueError(f"{given!r} is neither a NumPy type nor a key of 'types'") from None


def _parameters(given: Any, constraints: Mapping[str, object]) -> tuple[Parameter, ...]:
    types = given if isinstance(given, Mapping) else dict.fromkeys(listed(given), "T")
    return tuple(
        Parameter(
            str(name).removesuffix("?"),
            kind if kind in constraints else _dtype(kind),
            optional=str(name).endswith("?"),
        )
        for name, kind in types.items()
    )


def _attribute(name: str, given: Any) -> Attribute:
    what = f"attribute {name!r}"
    fields = given if isinstance(given, Mapping) else {"default": given}
    require_keys(what, fields, (), "default", "type", "allowed", "description")
    default = fields.get("default")
    kind = fields.get("type")
    if kind is None and isinstance(default, int | float | str | list | tuple):
        kind = ir.convenience.convert_attribute(name, default).type.name.lower()
    if kind not in _ATTRIBUTE_TYPES:
        raise ValueError(f"{what} needs a default, or a 'type' among {', '.join(_ATTRIBUTE_TYPES)}")
    attribute = Attribute(
        name,
        kind,
        tuple(default) if isinstance(default, list) else default,
        fields.get("description", ""),
        tuple(listed(fields.get("allowed", ()))),
        required=default is None,
    )
    if default is not None:
        attribute.check(ir.convenience.convert_attribute(name, default))
    return attribute
