"""The registry as one Session sees it."""

import dataclasses
from collections.abc import Iterable
from itertools import product

from opwright import _core, machine
from opwright.arguments import text
from opwright.dtypes import usage_name
from opwright.output.tables import Table
from opwright.registry import store
from opwright.registry.backends import Backend, NativeBackend
from opwright.registry.operator import Operator
from opwright.registry.options import PASSES, Options
from opwright.registry.tuning import Tuning, resolve_tuning

PRECISIONS = ("exact", "fp16", "bf16", "int8")
PADDINGS = ("keep", "skip")


@dataclasses.dataclass(frozen=True)
class Kernel:
    domain: str
    op_type: str
    dtype: str
    since: int
    until: int
    name: str
    backend: str


def registered_backends(operator: Operator, dtype: str, options: Options) -> list[Backend]:
    """Best first. `kernels` lists exactly these, and routing chooses only among them."""
    found: list[Backend] = []
    for backend in sorted(operator.backends, key=lambda b: b.name != options.backend):
        shadowed = backend.last_resort and any(isinstance(b, NativeBackend) for b in found)
        if dtype in backend.dtypes and not shadowed and not backend.obstacle(dtype, options):
            found.append(backend)
    return found


def kernels(
    isa: str | None = None, disable: Iterable[str] = (), *, backend: str | None = None
) -> Table[Kernel]:
    """The kernels that a Session with these options can route to."""
    options = make_options(isa=isa, disable=disable, backend=backend)
    rows = (
        Kernel(
            op.domain, op.op_type, dtype, op.since, op.until, b.kernel_name(dtype, options), b.name
        )
        for op in store.all_operators()
        for dtype in dict.fromkeys(dtype for b in op.backends for dtype in b.dtypes)
        for b in registered_backends(op, dtype, options)
        if b.family
    )
    return Table(Kernel, rows)


def make_options(
    *,
    isa: str | None = None,
    precision: str = "exact",
    disable: Iterable[str] = (),
    backend: str | None = None,
    tuning: Tuning | None = None,
    padding: str = "keep",
    keep_exact: Iterable[str] = (),
) -> Options:
    """Check a caller's arguments against the registry and the machine."""
    cpu = machine.cpu_info()
    if precision not in PRECISIONS:
        raise ValueError(
            f"unknown precision {precision!r}; the known ones are {', '.join(PRECISIONS)}"
        )
    if padding not in PADDINGS:
        raise ValueError(f"unknown padding {padding!r}; the known ones are {', '.join(PADDINGS)}")
    options = Options(
        cpu=cpu,
        isa=cpu.isas[-1] if isa is None else _core.resolve_isa(text("isa", isa)),
        precision=precision,
        disable=frozenset([disable] if isinstance(disable, str) else disable),
        backend=backend,
        tuning=resolve_tuning(tuning),
        padding=padding,
        keep_exact=frozenset(
            text("a name in keep_exact", name)
            for name in ([keep_exact] if isinstance(keep_exact, str) else keep_exact)
        ),
    )
    backends = {b.name for operator in store.all_operators() for b in operator.backends}
    if backend is not None and backend not in backends:
        raise ValueError(
            f"unknown backend {backend!r}; the known ones are {', '.join(sorted(backends))}"
        )
    if options.disable:
        _check_disabled(options)
    return options


def _check_disabled(options: Options) -> None:
    names, elsewhere = {*options.cpu.features, *PASSES}, set(_core.known_features())
    for operator in store.all_operators():
        names |= {fusion.name for fusion in operator.fusions}
        for backend in (b for b in operator.backends if b.family):
            names |= {name for dtype in backend.dtypes for name in backend.names(dtype, options)}
            if isinstance(backend, NativeBackend):
                pairs = product(backend.dtypes, _core.known_isas())
                elsewhere |= {usage_name(backend.family, dtype, isa) for dtype, isa in pairs}
    # What other CPUs have counts as known, so that one configuration serves a mixed fleet.
    if unknown := options.disable - names - elsewhere:
        raise ValueError(
            f"cannot disable {', '.join(sorted(map(repr, unknown)))}; "
            f"the known names are {', '.join(sorted(names))}"
        )
