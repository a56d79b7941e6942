"""Judges the answers of a benchmark: ours against truth, and against the peer's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opwright.bench.settings import Settings
from opwright.dtypes import Array
from opwright.measure.difference import difference, gaps, largest_gap
from opwright.measure.stock import OURS
from opwright.registry.cases import Case
from opwright.registry.operator import Operator

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-3, "bfloat16": 1e-2, "int8": 1e-4}
_FEWEST_ROWS, _SAMPLED_TERMS, _SAMPLED_VALUES = 16, 1 << 24, 1 << 16


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    truth: str
    """What the errors were measured against."""
    errors: dict[str, float]
    """Each candidate's largest absolute error."""
    max_difference: float | None = None
    """Between us and the peer, over every value."""
    tolerance: str = ""
    """What the answers were held to."""
    cancellation_bound: float | None = None
    mismatches: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()


def tolerances(dtype: str, settings: Settings) -> tuple[float, float]:
    default = _TOLERANCES.get(dtype, 0.0)
    rtol, atol = (default if t is None else t for t in (settings.rtol, settings.atol))
    return rtol, atol


def excess(apart: Array, allowed: Any, what: str) -> list[str]:
    """A sentence if any gap is larger than allowed. An infinite gap always is."""
    wrong = (apart != 0) & ~(np.isfinite(apart) & (apart <= allowed))
    if not wrong.any():
        return []
    return [f"{wrong.sum()} of {wrong.size} values {what}, by up to {apart[wrong].max():.2g}"]


def judge_case(
    operator: Operator,
    case: Case,
    inputs: Sequence[Array],
    settings: Settings,
    answers: Mapping[str, Sequence[Array]],
    peer: str | None,
) -> Accuracy:
    """The first output is held to the operator's contract, and any others to the tolerances."""
    assert operator.reference is not None
    ours = answers[OURS]
    rows, extent = _sample(case, ours[0])
    arguments = (inputs[0][rows], *inputs[1:])
    computed = operator.reference(*arguments, **case.attributes)
    truths = [np.asarray(t) for t in (computed if isinstance(computed, tuple) else [computed])]
    del truths[len(ours) :]  # the optional outputs
    truth = (
        f"the reference in {'long double' if _is_long(truths[0]) else truths[0].dtype}, {extent}"
    )
    if (got := [o[rows].shape for o in ours]) != (wanted := [t.shape for t in truths]):
        return Accuracy(truth=truth, errors={}, mismatches=(f"shapes are {got}, not {wanted}",))

    rtol, atol = tolerances(case.dtype, settings)
    mismatches, remarks = [], []
    bounds: list[Any] = [0 if t.dtype.kind in "biu" else atol + rtol * np.abs(t) for t in truths]
    if operator.error_bound:
        bounds[0] = operator.error_bound(truths[0], *arguments, **case.attributes)
    for index, (output, exact, allowed) in enumerate(zip(ours, truths, bounds, strict=True)):
        if case.selected and exact.dtype.kind == "i":
            apart, allowed = gaps(case.selected(output[rows], *arguments), truths[0]), 2 * bounds[0]
        else:
            apart = gaps(output[rows], exact)
        mismatches += excess(apart, allowed, f"of output {index} are wrong")

    tolerance, bound, max_difference = "the operator's contract", None, None
    if peer is not None:
        theirs = answers[peer][0]
        apart = gaps(ours[0], theirs)
        # Where truth has vouched for every one of our values, the peer's NaN is its own fault.
        if rows is ... and (spoiled := np.isinf(apart) & ~np.isfinite(theirs)).any():
            remarks.append(f"{peer} gives NaN or infinity for {spoiled.sum()} values; we do not")
            apart = np.where(spoiled, 0, apart)
        max_difference = float(apart.max(initial=0))
        if case.peer_bound:
            allowed = bound = case.peer_bound(*inputs, **case.attributes)
            tolerance += f"; {peer} within its cancellation bound, {bound:.2g}"
            remarks.append(f"{peer} is off by {max_difference:.2g}, and may be by {bound:.2g}")
        elif case.gated:
            allowed = atol + rtol * np.abs(theirs.astype("float64"))
            tolerance += f"; {peer} within rtol={rtol:g}, atol={atol:g}"
        if case.gated:
            mismatches += excess(apart, allowed, f"differ from {peer}'s")
        for index, pair in list(enumerate(zip(ours, answers[peer], strict=True)))[1:]:
            if (other := difference(*pair)).changed:
                remarks.append(f"output {index} against {peer}'s: {other}")
    return Accuracy(
        truth=truth,
        errors={name: largest_gap(answer[0][rows], truths[0]) for name, answer in answers.items()},
        max_difference=max_difference,
        tolerance=tolerance,
        cancellation_bound=bound,
        mismatches=tuple(mismatches),
        remarks=tuple(remarks),
    )


def _is_long(array: Array) -> bool:
    return array.dtype.kind == "f" and array.dtype.itemsize > 8


def _sample(case: Case, output: Array) -> tuple[Any, str]:
    """Evenly spaced rows, the first and last among them, and how to say so."""
    if case.rowwise and case.kind == "BENCHMARK" and output.size:
        share = min(_SAMPLED_TERMS / max(1, case.multiply_adds), _SAMPLED_VALUES / output.size)
        count = max(_FEWEST_ROWS, int(share * len(output)))
        if count < len(output):
            rows = np.linspace(0, len(output) - 1, count).astype(int)
            return rows, f"on {count} of {len(output)} rows"
    return ..., "on every value"
