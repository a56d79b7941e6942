"""The accuracy explorer: each runtime's error against the formula in higher precision."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import ipywidgets as widgets
import numpy as np
import onnx
from matplotlib.axes import Axes
from onnx.helper import make_node

from opwright.domains.com_microsoft.bias_gelu import arrays as gelu_arrays
from opwright.domains.com_microsoft.bias_gelu import reference as gelu
from opwright.domains.com_microsoft.cdist import arrays as cdist_arrays
from opwright.domains.com_microsoft.cdist import reference as cdist
from opwright.domains.com_microsoft.cdist.cases import cancellation_bound
from opwright.domains.standard.gelu.reference import ulp
from opwright.domains.standard.gemm.cases import gemm_case
from opwright.dtypes import HALF_TYPES, Array
from opwright.graph.source import read_source
from opwright.lab.explorer import Controls, Explorer, Progress, choice
from opwright.lab.plots import figure, plot_tradeoff, set_title
from opwright.measure.difference import gaps, largest_gap
from opwright.measure.small_models import make_model
from opwright.measure.stock import ONNXRUNTIME, OURS, PeerUnavailable, Run, open_stock, stock_run
from opwright.measure.timing import measure
from opwright.output.style import COLOURS, NEUTRAL
from opwright.runtime.session import Session

# Powers of ten, up to where the type can still tell points of unit spread apart.
_FARTHEST = {"float32": 6.0, "float64": 14.0}
_OFFSET_STEP, _POINTS, _GELU_SAMPLES, _GELU_BINS = 0.5, 24, 6000, 120
_LEAST_ULP = 0.01


def accuracy_explorer(topic: str = "cdist") -> Explorer:
    """Errors of both runtimes.

    Args:
        topic: ``"cdist"`` moves points away from the origin, ``"gelu"`` goes over a range of
            inputs, and ``"types"`` sets a matrix product's latency against its error.
    """
    topics = {"cdist": _cdist_explorer, "gelu": _gelu_explorer, "types": _types_explorer}
    if topic not in topics:
        raise ValueError(f"unknown topic {topic!r}; the known ones are {', '.join(topics)}")
    return topics[topic]()


def _runs(
    node: onnx.NodeProto, feeds: Mapping[str, Array], constants: Mapping[str, Array]
) -> dict[str, Run]:
    """One node on one thread, in ONNX Runtime too if it has a kernel."""
    model = make_model([node], feeds, constants, {"y": feeds[node.input[0]].dtype})
    session = Session(model, threads=1)
    runs: dict[str, Run] = {OURS: partial(session.run, None, feeds)}
    with suppress(PeerUnavailable):
        runs[ONNXRUNTIME] = stock_run(open_stock(read_source(model), 1, session.plan), feeds)
    return runs


def _type_menu(dtypes: tuple[str, ...]) -> Any:
    return widgets.Dropdown(options=dtypes, value="float32", description="type")


def _cdist_explorer() -> Explorer:
    def adjust(controls: Controls) -> None:
        controls["offset"].max = _FARTHEST[controls["dtype"].value]

    controls = {
        "offset": widgets.FloatSlider(
            3, step=_OFFSET_STEP, description="offset, as a power of ten", readout_format=".1f"
        ),
        "dtype": _type_menu(cdist_arrays.DTYPES),
        "features": choice([2, 8, 64, 512], 8),
        "metric": choice(["euclidean", "sqeuclidean"]),
    }
    return Explorer("CDist away from the origin", _cdist_view, controls, adjust)


def _cdist_view(offset: float, dtype: str, features: int, metric: str) -> Iterator[Any]:
    cloud = np.random.default_rng(0).standard_normal((2, _POINTS, features))
    a, b = cloud.astype(dtype)
    node = make_node("CDist", ["a", "b"], ["y"], domain="com.microsoft", metric=metric)
    runs = _runs(node, {"a": a, "b": b}, {})

    def moved(power: float) -> tuple[Array, dict[str, Array]]:
        a[:], b[:] = cloud + 10**power  # in place, since the runs hold these arrays
        return cdist.reference(a, b, metric), {name: run()[0] for name, run in runs.items()}

    powers = np.arange(0, _FARTHEST[dtype] + _OFFSET_STEP, _OFFSET_STEP)
    errors: dict[str, list[float]] = {name: [] for name in runs}
    bounds = []
    for power in powers:
        truth, answers = moved(power)
        bounds.append(cancellation_bound(a, b, metric))
        for name, answer in answers.items():
            errors[name].append(largest_gap(answer, truth))

    canvas, (sweep, here) = figure(2, 3.9, width_ratios=[3, 2])
    sweep.loglog(10**powers, bounds, "--", color=NEUTRAL, label="ORT's cancellation bound")
    for name, sizes in errors.items():
        shown = np.where(np.greater(sizes, 0), sizes, np.nan)
        sweep.loglog(10**powers, shown, "o-", markersize=4, color=COLOURS[name], label=name)
    sweep.axvline(10**offset, color="black", linewidth=1)
    sweep.set_xlabel("offset of every coordinate from the origin")
    sweep.set_ylabel(f"largest error of a {metric} distance")
    sweep.legend(fontsize=9)
    set_title(sweep, f"{dtype} points of unit spread, with {features} features")

    truth, answers = moved(offset)
    for name, answer in reversed(answers.items()):
        here.scatter(truth, answer, s=7, color=COLOURS[name], linewidths=0)
    here.set(xlabel="true distance", ylabel="computed distance")
    set_title(here, f"At an offset of {10**offset:,.0f}")
    yield canvas
    found = (f"{name} {largest_gap(answer, truth):.1e}" for name, answer in answers.items())
    yield f"Largest error at this offset: {', '.join(found)}."


def _gelu_explorer() -> Explorer:
    inputs = widgets.FloatRangeSlider(
        value=(-7, 4), min=-12, max=12, step=0.5, readout_format=".1f"
    )
    controls = {"inputs": inputs, "dtype": _type_menu(gelu_arrays.DTYPES)}
    return Explorer("GELU's error", _gelu_view, controls)


def _gelu_view(inputs: tuple[float, float], dtype: str) -> Iterator[Any]:
    if inputs[0] == inputs[1]:
        raise ValueError("the range of inputs is empty; move its ends apart")
    x = np.linspace(*inputs, _GELU_SAMPLES).astype(dtype)
    bias = np.zeros_like(x)
    node = make_node("BiasGelu", ["x", "bias"], ["y"], domain="com.microsoft")
    answers = {name: run()[0] for name, run in _runs(node, {"x": x, "bias": bias}, {}).items()}
    truth, z = gelu.reference(x, bias), x.astype("float64")
    spacing = ulp(truth, dtype)

    def worst(axes: Axes, errors: Array, **style: Any) -> None:
        peaks = (errors / spacing).astype("float64").reshape(_GELU_BINS, -1).max(axis=1)
        centres = z.reshape(_GELU_BINS, -1).mean(axis=1)
        axes.semilogy(centres, np.maximum(peaks, _LEAST_ULP), **style)

    canvas, (values, errors) = figure(2, 3.9, width_ratios=[2, 3])
    worst(errors, gelu.error_bound(truth, x, bias), c=NEUTRAL, ls="--", label="opwright's contract")
    for name, answer in reversed(answers.items()):
        ratio = answer.astype("float64") / np.where(truth == 0, np.nan, truth)
        values.plot(z, ratio, color=COLOURS[name], linewidth=1.5)
        worst(errors, gaps(answer, truth), color=COLOURS[name], label=name)
    values.set(xlabel="input", ylabel="computed value / true value", ylim=(-0.05, 1.6))
    errors.set(xlabel="input", ylabel="largest error (units in the last place)")
    errors.legend(fontsize=9)
    set_title(values, f"GELU in {dtype}")
    alone = "" if ONNXRUNTIME in answers else f"; ONNX Runtime has no {dtype} kernel"
    set_title(errors, f"Its error{alone}")
    yield canvas
    found = (f"{name} {(gaps(y, truth) / spacing).max():.3g}" for name, y in answers.items())
    yield f"Largest error in this range, in units in the last place: {', '.join(found)}."


def _types_explorer() -> Explorer:
    widths = [256, 512, 1024, 2048]
    controls = {
        "rows": widgets.SelectionSlider(options=[1, 4, 14, 64, 256], value=14),
        "inputs": choice(widths, 1024),
        "outputs": choice(widths, 1024),
    }
    return Explorer("Latency against error, by type", _types_view, controls)


def _types_view(rows: int, inputs: int, outputs: int) -> Iterator[Any]:
    x, weights = gemm_case(rows, inputs, outputs).inputs()
    truth = x.astype("float64") @ weights.astype("float64").T
    node = make_node("Gemm", ["x", "weights"], ["y"], transB=1)
    calls: dict[str, Callable[[], Any]] = {}
    dtypes, missing = ("float32", *HALF_TYPES), []
    for done, dtype in enumerate(dtypes):
        yield Progress(done / (len(dtypes) + 1), f"Loading the {dtype} model…")
        runs = _runs(node, {"x": x.astype(dtype)}, {"weights": weights.astype(dtype)})
        calls |= {f"{name} {dtype}": run for name, run in runs.items()}
        missing += [] if ONNXRUNTIME in runs else [f"ONNX Runtime has no {dtype} Gemm."]
    yield Progress(len(dtypes) / (len(dtypes) + 1), "Timing…")
    timings = measure(calls, seconds=0.4).timings
    yield plot_tradeoff(
        {name: (timings[name], largest_gap(call()[0], truth)) for name, call in calls.items()},
        "largest error, for outputs of unit size",
        f"Gemm of {rows}×{inputs} by {inputs}×{outputs} on one thread, against float64",
    )
    yield from missing
