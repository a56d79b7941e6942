"""Makes a user's C++ an operator's kernel, which runs inside ONNX Runtime."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from opwright import _core
from opwright.arguments import text, thread_count
from opwright.dtypes import Array, epsilon, kernel_ready, usage_name
from opwright.extending.compiler import ELEMENT_TYPES, load_kernel
from opwright.extending.register import Registration
from opwright.machine import cpu_info
from opwright.output.tables import Table
from opwright.registry import store
from opwright.registry.array_kernel import to_array
from opwright.registry.compiled import COMPILED, CompiledBackend
from opwright.registry.node_types import node_types
from opwright.registry.operator import Operator

_USUAL_ROUNDINGS, _GUARD = 64, 64


@dataclasses.dataclass(frozen=True)
class Checked:
    case: str
    dtype: str
    error: float
    """The largest, in absolute terms."""
    share_of_allowed: float


@dataclasses.dataclass(frozen=True, repr=False)
class CompiledKernel(Registration):
    """Call it on arrays, with the attributes as keywords."""

    operator: Operator
    backend: CompiledBackend

    def remove(self) -> None:
        if now := store.find_operator(self.operator.domain, self.operator.op_type):
            others = tuple(b for b in now.backends if b is not self.backend)
            store.add_operator(dataclasses.replace(now, backends=others))

    def __repr__(self) -> str:
        names = (usage_name(self.backend.family, d, self.backend.isa) for d in self.backend.dtypes)
        return f"{self.operator.op_type} now runs on {' and '.join(names)}."

    def __call__(self, /, *inputs: npt.ArrayLike | None, **attributes: Any) -> Any:
        return self._run(self._arrays(inputs), self._completed(attributes))

    def check(self, /, *inputs: npt.ArrayLike | None, **attributes: Any) -> Table[Checked]:
        """Hold the kernel against the operator's reference in float64, or raise AssertionError.

        It runs on these inputs, or without any on the operator's test cases. The error allowed is
        the operator's ``error_bound``, or else 64 roundings of the largest value in each row.
        """
        if self.operator.reference is None:
            raise ValueError(f"{self.operator.op_type} has no reference, and no NumPy kernel")
        listed = (c for c in self.operator.cases() if c.kind == "TEST")
        cases: list[tuple[str, Any, Mapping[str, Any]]] = (
            [
                (
                    " ".join(str(list(np.shape(x))) for x in inputs if x is not None),
                    inputs,
                    attributes,
                )
            ]
            if inputs
            else [
                (c.name, c.inputs(), c.attributes) for c in listed if c.dtype in self.backend.dtypes
            ]
        )
        if not cases:
            raise ValueError(f"{self.operator.op_type} has no test cases; give check some inputs")
        rows = (self._check(name, self._arrays(x), self._completed(a)) for name, x, a in cases)
        return Table(Checked, rows)

    def _arrays(self, inputs: Iterable[Any]) -> list[Any]:
        return [x if x is None else kernel_ready(to_array("an input", x)) for x in inputs]

    def _completed(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        assert self.operator.schema is not None
        known = {a.name: a.default for a in self.operator.schema.attributes}
        if unknown := sorted(attributes.keys() - known.keys()):
            raise TypeError(f"{self.operator.op_type} has no attribute {unknown[0]!r}")
        return {name: v for name, v in {**known, **attributes}.items() if v is not None}

    def _run(
        self, inputs: list[Any], attributes: Any, threads: int | None = None, out: Any = None
    ) -> Any:
        dtype = inputs[0].dtype.name if inputs and inputs[0] is not None else "missing"
        if dtype not in self.backend.dtypes:
            compiled = " and ".join(self.backend.dtypes)
            raise TypeError(
                f"the first input is {dtype}, but the kernel was compiled for {compiled}"
            )
        node = _core.Node(
            COMPILED, self.backend.attributes(dtype, attributes), self.operator.op_type
        )
        return node.run(tuple(inputs), out, thread_count(threads), self.backend.outputs)

    def _check(self, name: str, inputs: list[Any], attributes: dict[str, Any]) -> Checked:
        assert self.operator.reference is not None
        wide = [x if x is None else x.astype("float64") for x in inputs]
        truths = _listed(self.operator.reference(*wide, **attributes))
        results = _listed(self._run(inputs, attributes, 1))
        if (got := [r.shape for r in results]) != (wanted := [t.shape for t in truths]):
            raise AssertionError(f"{name}: the shapes are {got}, but the reference's are {wanted}")
        if len(results) == 1:
            results = [self._run_between_guards(name, inputs, attributes, results[0])]
        error = share = 0.0
        for index, (result, truth) in enumerate(zip(results, truths, strict=True)):
            allowed = self._allowed(index, truth, inputs, attributes)
            with np.errstate(all="ignore"):
                same = (result == truth.astype(result.dtype)) | (np.isnan(result) & np.isnan(truth))
                gaps = np.where(same & ~np.isfinite(result), 0, np.abs(result - truth))
                shares = np.nan_to_num(np.where(same, 0, gaps / allowed), nan=np.inf)
            if (wrong := shares > 1).any():
                place = tuple(map(int, np.unravel_index(shares.argmax(), shares.shape)))
                raise AssertionError(
                    f"{name}: {wrong.sum()} of {wrong.size} values of output {index} are wrong; at "
                    f"{list(place)} it is {result[place]:.9g}, and the reference {truth[place]:.9g}"
                )
            error, share = max(error, gaps.max(initial=0)), max(share, shares.max(initial=0))
        threaded = _listed(self._run(inputs, attributes, max(2, cpu_info().threads)))
        if not all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(results, threaded, strict=True)
        ):
            raise AssertionError(f"{name}: the result changes with the number of threads")
        return Checked(name, results[0].dtype.name, float(error), float(share))

    def _run_between_guards(
        self, name: str, inputs: list[Any], attributes: Any, like: Array
    ) -> Array:
        """Into NaNs, which show what it leaves unwritten, and what it writes beyond the ends."""
        room = np.full(like.size + 2 * _GUARD, np.nan, like.dtype)
        out = room[_GUARD:-_GUARD].reshape(like.shape)
        self._run(inputs, attributes, 1, out)
        if not np.isnan([room[:_GUARD], room[-_GUARD:]]).all():
            raise AssertionError(f"{name}: the kernel writes outside its output")
        return out

    def _allowed(self, index: int, truth: Array, inputs: list[Any], attributes: Any) -> Any:
        if self.operator.error_bound and index == 0:
            return self.operator.error_bound(truth, *inputs, **attributes)
        sizes = np.abs(np.atleast_1d(truth))
        largest = sizes.max(axis=-1, keepdims=True, initial=0, where=np.isfinite(sizes))
        tiny = np.finfo(inputs[0].dtype).tiny
        return np.broadcast_to(
            _USUAL_ROUNDINGS * epsilon(inputs[0].dtype) * largest + tiny, sizes.shape
        ).reshape(truth.shape)


def _listed(results: Any) -> list[Array]:
    return list(map(np.asarray, results if isinstance(results, tuple | list) else [results]))


def compile_kernel(
    op_type: str,
    source: str,
    domain: str | None = None,
    *,
    dtypes: str | Iterable[str] = "float32",
    isa: str | None = None,
) -> CompiledKernel:
    """Compile C++ for this CPU, and run an operator on it in every Session made from now on.

    Args:
        op_type: An operator that `register_operator` has described.
        source: It defines ``void run(const Call& call)``; docs/extending.md has the rest.
        domain: Needed only if several have an operator of that name.
        dtypes: float32, float64 or both. In the source, ``T`` is each in turn.
        isa: By default the best.

    Compiling again replaces the kernel. The same source is compiled only once on a machine.
    """
    operator = _own_operator(text("op_type", op_type), domain)
    assert operator.schema is not None
    listed: Any = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
    names = [np.dtype(dtype).name for dtype in listed]
    takes = operator.schema.types_of(operator.schema.inputs[0])
    if not names or not all(name in ELEMENT_TYPES and name in takes for name in names):
        fitting = " or ".join(name for name in ELEMENT_TYPES if name in takes) or "neither type"
        raise TypeError(
            f"a kernel is for float32 or float64, and {op_type} takes {fitting}, not {names}"
        )
    chosen = _core.resolve_isa(text("isa", isa or cpu_info().isas[-1])).removesuffix("_bf16")
    family, outputs = op_type.lower(), len(operator.schema.outputs)
    addresses = {name: load_kernel(text("source", source), chosen, name) for name in names}
    backend = CompiledBackend(
        own_family=family,
        isa=chosen,
        outputs=outputs,
        attributes_of=operator.attributes_of,
        kernels={
            n: _core.add_compiled_kernel(at, family, n, chosen, outputs)
            for n, at in addresses.items()
        },
    )
    others = (b for b in operator.backends if not isinstance(b, CompiledBackend))
    store.add_operator(dataclasses.replace(operator, backends=(backend, *others)))
    return CompiledKernel(operator, backend)


def _own_operator(op_type: str, domain: str | None) -> Operator:
    found = [
        operator
        for operator in store.all_operators()
        if operator.op_type == op_type
        and domain in (None, operator.domain)
        and operator.schema
        and not store.built_in_operator(operator.domain, op_type)
    ]
    if not found:
        raise ValueError(f"{op_type!r} is no operator of your own; call register_operator first")
    if len(found) > 1:
        domains = ", ".join(repr(operator.domain) for operator in found)
        raise ValueError(f"{op_type} is in the domains {domains}; say which one is meant")
    schema, node = found[0].schema, node_types()[COMPILED]
    assert schema is not None
    if not 0 < len(schema.inputs) <= len(node.inputs) or len(schema.outputs) > len(node.outputs):
        raise ValueError(
            f"a compiled kernel has 1 to {len(node.inputs)} inputs and at most "
            f"{len(node.outputs)} outputs, which {op_type} does not"
        )
    return found[0]
