"""The graph that a runtime really runs, ready to be stepped through."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from opwright.dtypes import kernel_ready
from opwright.graph import edit
from opwright.graph.host import FATAL_ONLY, open_session
from opwright.graph.load import load
from opwright.graph.lower import lower
from opwright.graph.saved_format import unlink_ranges
from opwright.graph.source import Source
from opwright.graph.triage import why_too_new
from opwright.measure.stepping import HostedSteps
from opwright.registry.backends import DOMAIN, PythonBackend
from opwright.registry.node_types import hosted_name
from opwright.registry.options import PADDING, Options
from opwright.registry.values import all_nodes, dtype_name
from opwright.runtime.host_options import Host
from opwright.runtime.plan import Settings, prepare
from opwright.runtime.staged import PythonNode

Step = Callable[[Mapping[ir.Value, Any]], list[Any]]

_STOCK_CAST = "InsertedPrecisionFreeCast_"


@dataclass(frozen=True)
class TracedRun:
    model: ir.Model
    names: dict[ir.Value, str]
    """The user's name of each value that has survived the rewriting."""
    settings: Settings
    hosted: HostedSteps
    python_nodes: Mapping[ir.Node, tuple[PythonBackend, str]] = field(default_factory=dict)

    def step_of(self, node: ir.Node) -> Step:
        """Any weights are packed once, and freed with the result."""
        if node in self.python_nodes:
            python = PythonNode(node, *self.python_nodes[node])
            return lambda given: python.run(None, {v.name or "": x for v, x in given.items()}, None)
        if node.domain != DOMAIN:
            return lambda given: self.hosted.run(node, given)
        native, absorbed = prepare(node, self.settings)

        def run(given: Mapping[ir.Value, Any]) -> list[Any]:
            kept = (None if i in absorbed else value for i, value in enumerate(node.inputs))
            inputs = tuple(None if value is None else kernel_ready(given[value]) for value in kept)
            results = native.run(inputs, None, self.settings.threads, len(node.outputs))
            return list(results) if isinstance(results, tuple) else [results]

        return run


def _settings(source: Source, threads: int, tuning: Mapping[str, int]) -> Settings:
    return Settings(source.label, threads, tuning, lambda: Host(ort.SessionOptions()))


def our_run(source: Source, options: Options, threads: int) -> TracedRun | None:
    """None if a Session would hand the model to ONNX Runtime as it is."""
    model = load(source)
    if why_too_new(model.opset_imports.items()):
        return None
    # With the padding left out, no value between the first block and the last would survive.
    padded = dataclasses.replace(options, padding="keep", disable=options.disable | {PADDING})
    lowered = lower(model, padded, hints=False, hosted=True)
    if not lowered.changed:
        return None
    unlink_ranges(model)  # a range must follow the values that a node is given
    for node in all_nodes(model.graph):
        if node.domain == DOMAIN and node.graph is not model.graph:
            node.op_type = hosted_name(node.op_type, list(map(dtype_name, node.inputs)))
    names: dict[ir.Value, str] = {}
    for name in lowered.originals:
        value = lowered.value_of(name)
        # Where no-ops joined several, the first made it, unless the model returns another.
        if value is not None and (value not in names or value.name == name):
            names[value] = name
    settings = _settings(source, threads, options.tuning)
    return TracedRun(model, names, settings, HostedSteps(model, threads), lowered.python_nodes)


def stock_optimised_run(
    source: Source, original: ir.Model, threads: int, stack: ExitStack
) -> TracedRun:
    """What ONNX Runtime's optimiser makes of the model. ``stack`` removes its files."""
    folder = stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, FATAL_ONLY
    options.optimized_model_filepath = str(Path(folder, "model.onnx"))
    entry = "session.optimized_model_external_initializers_file_name"
    options.add_session_config_entry(entry, "weights")
    options.add_session_config_entry("session.disable_prepacking", "1")
    open_session(source.for_onnxruntime, options, source.label)
    model = load(options.optimized_model_filepath)
    users = edit.values_by_name(original.graph)
    latest = {n.removeprefix(_STOCK_CAST): v for n, v in edit.values_by_name(model.graph).items()}
    names = {value: name for name, value in latest.items() if name in users}
    return TracedRun(model, names, _settings(source, threads, {}), HostedSteps(model, threads))
