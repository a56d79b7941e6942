"""One function per command. Each checks its files before it starts the long work."""

import dataclasses
import runpy
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import opwright
from opwright.bench import load_report, run, workloads
from opwright.cli.model_files import check_destination, files_of, save_model
from opwright.cli.parser import UsageError
from opwright.graph.optimize import lower_for_saving
from opwright.measure import comparison
from opwright.measure.demo import demo as demo_comparisons
from opwright.measure.environment import describe_environment
from opwright.measure.input_files import input_files, read_inputs
from opwright.output.files import PathLike, check_writable
from opwright.output.tables import cell_text


def demo(options: Namespace) -> None:
    _check_outputs(options.plot)
    results = []
    for result in demo_comparisons(options.threads):
        results.append(result)
        print(result, end=f"\n\n{'-' * 80}\n", flush=True)
    print("Errors are against float64. For your own model: opwright compare MODEL.onnx")
    if options.plot:
        _save_plot(comparison.plot_comparisons(results), options.plot)


def info(options: Namespace) -> None:
    environment, cpu = describe_environment(), opwright.cpu_info()
    facts = {
        "opwright": f"{opwright.__version__}, revision {environment.revision}",
        "compiler": f"{environment.compiler} {environment.flags}",
        "library": opwright.library_path(),
        "packages": [f"{name} {version}" for name, version in environment.packages.items()],
        "CPU": f"{cpu.name}, {environment.system}",
        "threads": cpu.threads,
        "ISAs built": cpu.built,
        "ISAs usable": cpu.isas,
    }
    for name, value in facts.items():
        print(f"{name:<13}{cell_text(value)}")
    print(f"\n{opwright.kernels()}")


def _feeds(
    options: Namespace, report: str | None = None
) -> tuple[dict[str, Any] | None, list[str]]:
    """With what to say of them. No file that is read may be written."""
    read = [
        *files_of(options.model),
        *([] if options.inputs is None else input_files(options.inputs)),
    ]
    _check_outputs(options.plot, report, keep=read)
    notes: list[str] = []
    return None if options.inputs is None else read_inputs(
        options.inputs, options.model, notes
    ), notes


def _show(result: Any, notes: list[str], plot: str | None) -> None:
    if plot:
        _save_plot(result.plot(), plot)
    print(*map(cell_text, notes), result, sep="\n")


def trace(options: Namespace) -> None:
    feeds, notes = _feeds(options)
    shared = {"dims": dict(options.dim), "threads": options.threads, **_routing(options)}
    result = opwright.trace(options.model, feeds, runtime=options.runtime, **shared)
    if options.all:
        print(result[:], end="\n\n")
    _show(result, notes, options.plot)


def tradeoffs(options: Namespace) -> None:
    feeds, notes = _feeds(options)
    result = opwright.tradeoffs(
        options.model,
        feeds,
        options.threads,
        error=options.error,
        budget=options.budget,
        dims=dict(options.dim),
        memory=not options.no_memory,
        repeat=options.repeat,
        **{name: value for name, value in _routing(options).items() if value},
    )
    _show(result, notes, options.plot)
    if options.budget is not None and result.best is None:
        raise ValueError("no options meet the budget")


def compare(options: Namespace) -> None:
    feeds, notes = _feeds(options, options.json)
    result = comparison.compare(
        options.model,
        feeds,
        dims=dict(options.dim),
        threads=options.threads,
        repeat=options.repeat,
        warmup=options.warmup,
        seed=options.seed,
        **_routing(options),
    )
    result = dataclasses.replace(result, notes=(*notes, *result.notes))
    if options.json:
        result.save(options.json)
    if options.plot:
        _save_plot(result.plot(), options.plot)
    print(result)


def explain(options: Namespace) -> None:
    session = opwright.Session(options.model, **_routing(options))
    with warnings.catch_warnings(action="ignore"):  # the table's notes have them
        routes = session.explain()
    if options.summary:
        print(routes.summary())
    else:
        print(routes, comparison.count_routes(routes), sep="\n\n")


def optimize(options: Namespace) -> None:
    destinations = [path for path in (options.output, options.destination) if path is not None]
    if len(destinations) != 1:
        raise UsageError("name one file to write, as in 'opwright optimize IN.onnx -o OUT.onnx'")
    read = files_of(options.model)
    check_destination(destinations[0], read)
    lowered = lower_for_saving(options.model, **_routing(options))
    written = save_model(lowered.model, destinations[0], read)
    print(comparison.count_routes(lowered.routes), end="\n\n")
    for warning in lowered.warnings:
        print(f"Warning: {warning}.")
    print(f"Wrote {' and '.join(map(repr, written))}. To load it in ONNX Runtime, first call")
    print(f"  session_options.register_custom_ops_library({opwright.library_path()!r})")


def bench(options: Namespace) -> None:
    selection = options.suites, options.case, options.dtype
    if options.list:
        print(workloads(*selection))
        return
    _check_outputs(options.plot, options.output, keep=[options.baseline])
    baseline = None if options.baseline is None else load_report(options.baseline)
    names = ("threads", "cpus", "isa", "seed", "repeat", "warmup", "profile_runs", "rtol", "atol")
    report = run(*selection, wait=options.wait, **{name: getattr(options, name) for name in names})
    if options.output:
        report.save(options.output)
    if options.plot and report.rows:
        _save_plot(report.plot(), options.plot)
    print(report)
    if baseline:
        print(f"\n{report.against(baseline)}")
    if options.enforce:
        failures = report.failures() if report.rows else ["every case was skipped"]
        for failure in failures:
            print(f"FAILED {cell_text(failure)}")
        if failures:
            raise ValueError(f"--enforce failed, with {len(failures)} of its checks not met")


def prepare_script(options: Namespace) -> Callable[[], object]:
    """The script's own errors are not ours to shorten, so the caller runs it."""
    folder = Path(options.script).resolve(strict=True).parent
    opwright.patch_onnxruntime(**_routing(options))
    sys.argv[:], sys.path[0] = [options.script, *options.arguments], str(folder)
    return partial(runpy.run_path, options.script, run_name="__main__")


def _routing(options: Namespace) -> dict[str, Any]:
    names = "isa", "precision", "disable", "padding", "backend", "keep_exact"
    return {name: getattr(options, name) for name in names if name in options}


def _check_outputs(
    plot: str | None, report: str | None = None, keep: Iterable[PathLike | None] = ()
) -> None:
    kept = [path for path in keep if path is not None]
    if report is not None:
        check_writable(report, kept)
        kept.append(report)
    if plot is not None:
        from opwright.output.style import picture_format

        check_writable(plot, kept)
        picture_format(plot)


def _save_plot(figure: Any, path: str) -> None:
    from opwright.output.style import save_figure

    save_figure(figure, path)
