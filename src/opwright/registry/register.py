"""Adds operators and backends to the registry."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from opwright.registry import store
from opwright.registry.arguments import text
from opwright.registry.backends import PythonBackend
from opwright.registry.operator import Operator


def register_operator(op_type: str, domain: str = "", **parts: Any) -> Operator:
    """Register an operator with the parts that `Operator` lists, replacing one of that name."""
    operator = Operator(domain=domain, op_type=op_type, **parts)
    store.add_operator(operator)
    return operator


@dataclasses.dataclass(frozen=True)
class BackendRegistration:
    """Undoes a registration on ``remove()``, or at the end of a ``with`` block."""

    name: str
    domain: str
    op_type: str

    def remove(self) -> None:
        if operator := store.find_operator(self.domain, self.op_type):
            others = tuple(b for b in operator.backends if b.name != self.name)
            store.add_operator(dataclasses.replace(operator, backends=others))

    def __enter__(self) -> "BackendRegistration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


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
