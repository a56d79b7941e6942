"""What a node of an operator may look like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from opwright.output.tables import Table, cell_text, html_text
from opwright.registry.values import dtype_name


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str = "T"
    """A key of the schema's type constraints, or a type's name."""
    description: str = ""
    optional: bool = False
    variadic: bool = False


@dataclass(frozen=True)
class Attribute:
    name: str
    type: str
    """ONNX's name in lower case: ``int``, ``float``, ``string``, ``ints`` and so on."""
    default: Any = None
    description: str = ""
    allowed: tuple[Any, ...] = ()
    required: bool = False

    def check(self, given: ir.Attr) -> None:
        kind = given.type.name.lower()
        if kind != self.type and (kind, self.type) != ("int", "float"):
            raise TypeError(f"attribute {self.name!r} must be of type {self.type}, not {kind}")
        if self.allowed and given.value not in self.allowed:
            raise ValueError(
                f"unknown {self.name} {given.value!r}; "
                f"the known ones are {', '.join(map(str, self.allowed))}"
            )


@dataclass(frozen=True)
class _Row:
    role: str
    name: str
    type: str
    values: str
    description: str


@dataclass(frozen=True, repr=False)
class Schema:
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    type_constraints: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    attributes: tuple[Attribute, ...] = ()
    description: str = ""
    since: int = 1
    op_type: str = ""
    """This and the domain are filled in on registration."""
    domain: str = ""
    combinations: tuple[tuple[str, ...], ...] = ()
    """The inputs' types that go together. If it is empty, all within the constraints do."""

    def types_of(self, parameter: Parameter) -> tuple[str, ...]:
        return self.type_constraints.get(parameter.type, (parameter.type,))

    def input_at(self, index: int) -> Parameter:
        """The last one stands for all beyond it, as a variadic input does."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output_types(self, inputs: Sequence[str | None]) -> list[str | None]:
        """What the inputs' types, as far as they are known, make of the outputs'."""
        bound = {self.input_at(i).type: dtype for i, dtype in enumerate(inputs) if dtype}
        return [
            types[0] if len(types := self.types_of(output)) == 1 else bound.get(output.type)
            for output in self.outputs
        ]

    def check_arity(self, node: ir.Node) -> None:
        _check_count("input", self.inputs, node.inputs)
        _check_count("output", self.outputs, node.outputs)

    def check_types(self, node: ir.Node) -> None:
        first_of_type: dict[str, tuple[str, str]] = {}
        for index, value in enumerate(node.inputs):
            parameter, dtype = self.input_at(index), dtype_name(value)
            if dtype is None:
                continue
            if dtype not in self.types_of(parameter):
                raise TypeError(
                    f"input {parameter.name} is {dtype}, but must be "
                    f"{' or '.join(self.types_of(parameter))}; cast it"
                )
            name, other = first_of_type.setdefault(parameter.type, (parameter.name, dtype))
            if other != dtype and not parameter.variadic:
                raise TypeError(
                    f"input {parameter.name} is {dtype} but {name} is {other}; cast one of them"
                )
        given = list(map(dtype_name, node.inputs))
        if self.combinations and not any(
            all(dtype in (None, taken) for dtype, taken in zip(given, types, strict=False))
            for types in self.combinations
        ):
            shown = dict.fromkeys(f"({', '.join(t[: len(given)])})" for t in self.combinations)
            raise TypeError(
                f"the input types ({', '.join(filter(None, given))}) do not go together; "
                f"use one of {', '.join(shown)}"
            )

    def check_attributes(self, node: ir.Node) -> None:
        for attribute in self.attributes:
            if attribute.name in node.attributes:
                attribute.check(node.attributes[attribute.name])
            elif attribute.required:
                raise ValueError(f"attribute {attribute.name!r} is required")
        known = [attribute.name for attribute in self.attributes]
        for name in node.attributes:
            if name not in known:
                raise ValueError(
                    f"unknown attribute {name!r}; it takes {', '.join(known) or 'none'}"
                )

    def check(self, node: ir.Node) -> None:
        self.check_arity(node)
        self.check_types(node)
        self.check_attributes(node)

    @property
    def signature(self) -> str:
        """``(A, B, metric=, p=) -> C``, with what may be left out of the inputs in brackets."""
        taken = [*map(_spelled, self.inputs), *(f"{a.name}=" for a in self.attributes)]
        return f"({', '.join(taken)}) -> {', '.join(map(_spelled, self.outputs))}"

    def _title(self) -> str:
        return f"{self.op_type}, {self.domain or 'standard'} domain, since version {self.since}"

    def _table(self) -> Table[_Row]:
        rows = [
            _Row(role, _spelled(p), p.type, "", _one_line(p.description))
            for role, parameters in (("input", self.inputs), ("output", self.outputs))
            for p in parameters
        ]
        rows += [
            _Row("attribute", a.name, a.type, _values(a), _one_line(a.description))
            for a in self.attributes
        ]
        rows += [
            _Row("type", name, "", ", ".join(types), "")
            for name, types in self.type_constraints.items()
        ]
        return Table(_Row, rows)

    def _paragraphs(self) -> list[str]:
        return list(filter(None, map(_one_line, self.description.split("\n\n"))))

    def __repr__(self) -> str:
        return "\n".join(
            [*map(cell_text, (self._title(), *self._paragraphs())), repr(self._table())]
        )

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html_text(paragraph)}</p>" for paragraph in self._paragraphs())
        return f"<p><b>{html_text(self._title())}</b></p>{text}{self._table()._repr_html_()}"


def _check_count(role: str, parameters: Sequence[Parameter], given: Sequence[object]) -> None:
    if len(given) > len(parameters) and not any(p.variadic for p in parameters):
        names = ", ".join(map(_spelled, parameters))
        raise ValueError(f"has {len(given)} {role}s, but takes {len(parameters)} ({names})")
    for index, parameter in enumerate(parameters):
        if not parameter.optional and (index >= len(given) or given[index] is None):
            raise ValueError(f"{role} {parameter.name} is missing")


def _spelled(parameter: Parameter) -> str:
    name = parameter.name + "..." * parameter.variadic
    return f"[{name}]" if parameter.optional else name


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _values(attribute: Attribute) -> str:
    facts = [
        "required" if attribute.required else "",
        "" if attribute.default is None else f"default {attribute.default!r}",
        f"one of {', '.join(map(repr, attribute.allowed))}" if attribute.allowed else "",
    ]
    return "; ".join(filter(None, facts))
