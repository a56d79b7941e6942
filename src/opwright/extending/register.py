"""Adds operators and backends to the registry."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from opwright.arguments import text, whole_number
from opwright.dtypes import Array
from opwright.extending.cell_fusions import make_fusion
from opwright.extending.cell_schemas import make_schema
from opwright.registry import lookup, store
from opwright.registry.backends import Backend, PythonBackend
from opwright.registry.cases import Case
from opwright.registry.operator import Decomposition, GradientRule, Memory, Operator
from opwright.registry.schema import Schema
from opwright.registry.shape_rule import ShapeContext, ShapeRule
from opwright.rewrite.fusion import Fusion


class Registration(AbstractContextManager["Registration"]):
    @abstractmethod
    def remove(self) -> None:
        """Undo the registration, as the end of a ``with`` block does."""

    def __exit__(self, *exception: object) -> None:
        self.remove()


@dataclasses.dataclass(frozen=True, repr=False)
class OperatorRegistration(Registration):
    """Displays as the operator's schema."""

    domain: str
    op_type: str
    schema: Schema

    def remove(self) -> None:
        if original := store.built_in_operator(self.domain, self.op_type):
            store.add_operator(original)
        elif store.find_operator(self.domain, self.op_type):
            store.remove_operator(self.domain, self.op_type)

    def __repr__(self) -> str:
        return repr(self.schema)

    def _repr_html_(self) -> str:
        return self.schema._repr_html_()


def register_operator(
    op_type: str,
    domain: str = "",
    *,
    schema: Schema | Mapping[str, Any] | None = None,
    shape_rule: ShapeRule | None = None,
    kernel: Callable[..., Any] | None = None,
    gradient: GradientRule | None = None,
    decomposition: Decomposition | None = None,
    fusions: Sequence[Fusion] | Mapping[str, Any] = (),
    memory: Memory | Callable[[ShapeContext], int] | None = None,
    reference: Callable[..., Any] | None = None,
    error_bound: Callable[..., Array] | None = None,
    cases: Callable[[], Iterable[Case]] = tuple,
    backends: Iterable[Backend] = (),
    typed_by: int = 0,
    since: int = 1,
    replace: bool = False,
) -> OperatorRegistration:
    """Make an operator known to the builder, `Session`, `gradient` and the rest.

    Registering it again replaces it, for the Sessions made from then on. Functions take the node's
    inputs by position and its attributes as keywords. ``g`` writes nodes, as in ``g.Mul(x, 2)``.

    Args:
        op_type: The operator's name.
        domain: A domain of your own. A standard operator keeps onnx's schema and shape rule.
        schema: A dict of ``inputs`` and ``outputs`` (names), and optionally ``types``,
            ``attributes`` (name to default) and ``description``.
        shape_rule: ``lambda context: shape``, as in ``context.shape(0)``.
        kernel: ``lambda *arrays, **attributes: array``, in NumPy.
        gradient: ``lambda g, dy, *inputs, **attributes:`` a gradient for each input.
        decomposition: ``lambda g, *inputs, **attributes:`` the output, in standard nodes.
        fusions: By name, patterns ``lambda op, *inputs: output`` that the operator replaces.
        memory: ``lambda context:`` the bytes of scratch that the kernel needs.
        reference: Like ``kernel``, in higher precision. By default, the kernel.
        error_bound: Takes the reference's result and arguments; bounds each element's error.
        cases: Yields the inputs to test and time it on.
        backends: Kernels other than ``kernel``, best first.
        typed_by: The input whose type selects the kernel.
        since: The first version of the domain that this definition holds for.
        replace: Must be true to put this in the place of a built-in operator.
    """
    op_type, domain = text("op_type", op_type), lookup.canonical_domain(domain)
    if not op_type.isidentifier():
        raise ValueError(f"op_type must be a name such as 'MyOperator', not {op_type!r}")
    built_in = store.built_in_operator(domain, op_type)
    if built_in and not built_in.gives_way and not replace:
        raise ValueError(
            f"{op_type} of domain {domain!r} is built in; choose a domain of your own, add a "
            "kernel with register_backend, or pass replace=True"
        )
    if not isinstance(memory, Memory | None):
        memory = Memory(scratch=memory)
    _require_callables(
        shape_rule=shape_rule,
        kernel=kernel,
        gradient=gradient,
        decomposition=decomposition,
        memory=memory.scratch if memory else None,
        reference=reference,
        error_bound=error_bound,
        cases=cases,
    )
    if onnx.defs.has(op_type, domain):
        if schema is not None or shape_rule is not None:
            raise ValueError(f"onnx defines {op_type} already; give yours a domain of its own")
        own, shown = None, lookup.schema(op_type, domain)
    else:
        own = shown = _own_schema(op_type, domain, schema, whole_number("since", since))
    if not 0 <= whole_number("typed_by", typed_by) < max(1, len(shown.inputs)):
        raise ValueError(f"typed_by must be the index of an input, not {typed_by}")
    if kernel is not None:
        dtypes = shown.types_of(shown.inputs[typed_by])
        merit = "the NumPy kernel that it was registered with"
        numpy = PythonBackend(
            name="numpy", family=op_type.lower(), dtypes=dtypes, merit=merit, function=kernel
        )
        backends = (*backends, numpy)
    if isinstance(fusions, Mapping):
        fusions = [make_fusion(name, given, shown) for name, given in fusions.items()]
    if not isinstance(fusions, Sequence) or not all(isinstance(f, Fusion) for f in fusions):
        raise TypeError("fusions must map names to patterns, as in {'name': lambda op, x: ...}")
    operator = Operator(
        domain=domain,
        op_type=op_type,
        schema=own,
        shape_rule=shape_rule,
        memory=memory,
        gradient=gradient,
        reference=reference or kernel,
        error_bound=error_bound,
        backends=tuple(backends),
        typed_by=typed_by,
        since=since,
        fusions=tuple(fusions),
        decomposition=decomposition,
        cases=cases,
    )
    store.add_operator(operator)
    return OperatorRegistration(domain, op_type, shown)


def register_recent(op_type: str, domain: str = "", **parts: Any) -> None:
    """For a built-in operator that the first release lacked, and a user may have registered."""
    register_operator(op_type, domain, **parts)
    operator = store.find_operator(domain, op_type)
    assert operator is not None
    store.add_operator(dataclasses.replace(operator, gives_way=True))


def _require_callables(**functions: object) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{name} must be callable, not {function!r}")


def _own_schema(
    op_type: str, domain: str, given: Schema | Mapping[str, Any] | None, since: int
) -> Schema:
    if not domain or domain.startswith("ai.onnx"):
        raise ValueError(f"{op_type} is not a standard operator, so it needs a domain of your own")
    if given is None:
        raise ValueError(f"{op_type} needs a schema, as in {{'inputs': ['X'], 'outputs': ['Y']}}")
    if since < 1:
        raise ValueError(f"since must be 1 or more, not {since}")
    schema = given if isinstance(given, Schema) else make_schema(given)
    bound = {parameter.type for parameter in schema.inputs}
    for output in schema.outputs:
        if output.type not in bound and len(schema.types_of(output)) != 1:
            raise ValueError(f"output {output.name} must have one type, or that of an input")
    return dataclasses.replace(schema, op_type=op_type, domain=domain, since=since)


@dataclasses.dataclass(frozen=True)
class BackendRegistration(Registration):
    name: str
    domain: str
    op_type: str

    def remove(self) -> None:
        if operator := store.find_operator(self.domain, self.op_type):
            others = tuple(b for b in operator.backends if b.name != self.name)
            store.add_operator(dataclasses.replace(operator, backends=others))


def register_backend(
    name: str,
    op_type: str,
    dtypes: npt.DTypeLike | Iterable[npt.DTypeLike],
    function: Callable[..., Any],
    *,
    domain: str = "",
) -> BackendRegistration:
    """Run an operator through a Python callable in every Session made from now on.

    The callable takes the node's inputs as read-only arrays (None for an absent one) and its
    attributes as keywords, and returns an array or a tuple of them. It goes before the built-in
    backends, on any CPU. Registering the same name for the same operator again replaces it.
    """
    if not callable(function):
        raise TypeError(f"function must be callable, not {function!r}")
    operator = store.find_operator(domain, op_type)
    if operator is None:
        if not onnx.defs.has(op_type, domain):
            raise ValueError(
                f"there is no operator {op_type!r} in domain {domain!r}; "
                "use register_operator for a new one"
            )
        operator = Operator(domain=domain, op_type=op_type)
    built_in = {
        b.name
        for o in store.all_operators()
        for b in o.backends
        if not isinstance(b, PythonBackend)
    }
    if not text("name", name) or name in built_in or "." in name:
        raise ValueError(
            f"a backend needs a name without dots, other than {', '.join(sorted(built_in))}"
        )
    listed: Any = dtypes if isinstance(dtypes, list | tuple | set) else [dtypes]
    backend = PythonBackend(
        name=name,
        family=operator.backends[-1].family if operator.backends else op_type.lower(),
        dtypes=tuple(np.dtype(dtype).name for dtype in listed),
        merit=f"the {name!r} backend was registered for it",
        function=function,
    )
    others = (b for b in operator.backends if b.name != name)
    store.add_operator(dataclasses.replace(operator, backends=(backend, *others)))
    return BackendRegistration(name, domain, op_type)
