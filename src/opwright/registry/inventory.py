"""What each registered operator supports."""

from dataclasses import dataclass

from opwright.output.tables import Table
from opwright.registry import lookup, store
from opwright.registry.backends import NativeBackend, OnnxRuntimeBackend
from opwright.registry.operator import Operator
from opwright.registry.tuning import tuning_parameters


@dataclass(frozen=True)
class OperatorRow:
    domain: str
    op_type: str
    schema: str
    """Its signature. `opwright.schema` has the rest."""
    shapes: bool
    memory: bool
    kernels: tuple[str, ...]
    """The backends' names. `opwright.kernels` says which of them this machine reaches."""
    dtypes: tuple[str, ...]
    tuning: tuple[str, ...]
    fusions: tuple[str, ...]
    gradient: bool
    decomposition: bool
    cases: int


def operators() -> Table[OperatorRow]:
    """A row per registered operator. Those with kernels come first."""
    rows = map(_row, store.all_operators())
    return Table(OperatorRow, sorted(rows, key=lambda row: not row.kernels))


def _row(operator: Operator) -> OperatorRow:
    ours = [b for b in operator.backends if not isinstance(b, OnnxRuntimeBackend)]
    families = {b.family for b in ours if isinstance(b, NativeBackend)}
    tuning = (f"{p.family}.{p.name}" for p in tuning_parameters() if p.family in families)
    return OperatorRow(
        domain=operator.domain,
        op_type=operator.op_type,
        schema=lookup.schema(operator.op_type, operator.domain).signature,
        shapes=operator.schema is None or operator.shape_rule is not None,
        memory=operator.memory is not None,
        kernels=tuple(backend.name for backend in ours),
        dtypes=tuple(dict.fromkeys(dtype for backend in ours for dtype in backend.dtypes)),
        tuning=tuple(dict.fromkeys(tuning)),
        fusions=tuple(fusion.name for fusion in operator.fusions),
        gradient=(operator.gradient or operator.decomposition) is not None,
        decomposition=operator.decomposition is not None,
        cases=sum(1 for _ in operator.cases()),
    )
