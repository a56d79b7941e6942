"""The drop-in for ``onnxruntime.InferenceSession``."""

import dataclasses
import gc
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from opwright import _core
from opwright.graph.collector import collector_paused
from opwright.graph.load import UnrepresentableModel, from_proto
from opwright.graph.lower import Route, lower, runs_directly
from opwright.graph.source import ModelLike, Source, read_source
from opwright.graph.weights import locate_weights
from opwright.registry.arguments import thread_count
from opwright.registry.backends import DOMAIN
from opwright.registry.tuning import Tuning
from opwright.registry.values import dtype_name, shape_of
from opwright.registry.view import make_options
from opwright.runtime import forks
from opwright.runtime.direct import direct_plan
from opwright.runtime.hosted import HostedPlan, hosted_plan
from opwright.runtime.interface import Interface, NodeArg
from opwright.runtime.keepsake import Keepsake
from opwright.runtime.plan import Plan, Settings
from opwright.runtime.staged import StagedPlan
from opwright.tables import Table

_LARGE_MODEL_BYTES = 1 << 20
_PLAN_NOTES = {
    "direct": "Plan: every node has a kernel, so they are called directly.",
    "hosted": "Plan: ONNX Runtime hosts the graph, and the native nodes run inside it.",
    "staged": "Plan: the graph is cut around the backends written in Python.",
}


class Session:
    """Runs a model on our kernels where they are the best path, and on ONNX Runtime's elsewhere.

    Args:
        model: A ModelProto, a path or bytes.
        threads: By default, every CPU that the process may use.
        isa: One of ``cpu_info().isas``; by default the best.
        precision: ``"bf16"`` lets float32 matrix products round to bfloat16 where that is faster.
        disable: Names of backends, kernels and fusions to leave out of this Session.
        tuning: Values for ``tuning_parameters()``, by key.
        backend: A backend to try first, such as ``"portable"``.
        configure: Called with the ``SessionOptions`` of ONNX Runtime, where that hosts the graph.
    """

    plan: str
    """``"direct"``, ``"hosted"`` or ``"staged"``."""

    def __init__(
        self,
        model: ModelLike,
        threads: int | None = None,
        isa: str | None = None,
        precision: str = "exact",
        disable: Iterable[str] = (),
        tuning: Tuning | None = None,
        *,
        backend: str | None = None,
        configure: Callable[[ort.SessionOptions], None] | None = None,
    ) -> None:
        self.threads = thread_count(threads) or _core.default_threads()
        self._options = make_options(
            isa=isa, precision=precision, disable=disable, backend=backend, tuning=tuning
        )
        self.isa = self._options.isa
        self._configure = configure
        # As given, so that a copy on another machine makes its own choices.
        self._arguments = (
            threads,
            isa,
            precision,
            tuple(self._options.disable),
            self._options.tuning,
        )
        source = read_source(model)
        self._keepsake = Keepsake(source)
        self._build(source)
        if len(source.data) > _LARGE_MODEL_BYTES:
            del source
            gc.collect()  # the graph is full of cycles, and holds the weights
            _core.trim_heap()
        if self.plan != "direct":
            forks.call_in_children(self._after_fork)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: ort.RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None. Safe to call from many threads at once."""
        feeds: Any = input_feed
        if not self._accepts(feeds):
            feeds = self._interface.conform(feeds)
        if output_names is None:
            return self._run(None, feeds, run_options)
        return self._run(self._interface.output_names(output_names), feeds, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._interface.overridable)

    def explain(self) -> Table[Route]:
        """A row per node: what runs it, and why."""
        for warning in self._warnings:
            warnings.warn(warning, stacklevel=2)
        native = any(row.route == "native" for row in self._routes)
        plan = _PLAN_NOTES[self.plan] if native else "Plan: ONNX Runtime runs the whole graph."
        notes = [plan, *(f"Warning: {warning}." for warning in self._warnings)]
        return Table(Route, self._routes, notes)

    def end_profiling(self) -> str | None:
        """The file with ONNX Runtime's trace, if it is the host and ``configure`` asked for one."""
        hosted = isinstance(self._plan, HostedPlan) and self._plan.session.end_profiling()
        return hosted or None

    def __repr__(self) -> str:
        native = sum(row.route == "native" for row in self._routes)
        return f"<opwright.Session: {native} of {len(self._routes)} nodes native, {self.plan} plan>"

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild = partial(Session, backend=self._options.backend, configure=self._configure)
        return rebuild, (self._keepsake.source(), *self._arguments)

    @collector_paused()
    def _build(self, source: Source) -> None:
        proto = source.parse()
        folder = locate_weights(proto, source)
        settings = Settings(
            source.label, folder, self.threads, self._options.tuning, self._configure
        )
        # The weights' locations may have been rewritten.
        untouched = source.data if folder is None else proto.SerializeToString()
        interface = Interface(proto)
        self._warnings: list[str] = []
        self._plan: Plan
        try:
            lowered = lower(from_proto(proto, source, folder), self._options)
        except UnrepresentableModel as error:
            reason = f"the model goes to ONNX Runtime untouched: {error}"
            nodes = source.parse().graph.node
            self._routes = [Route(n.name, n.op_type, "onnxruntime", None, reason) for n in nodes]
            self._plan = HostedPlan(untouched, settings)
        else:
            self._routes, self._warnings = lowered.routes, lowered.warnings
            outputs = lowered.model.graph.outputs
            interface.outputs = list(map(_with_inferred_shape, interface.outputs, outputs))
            if lowered.python_nodes:
                self._plan = StagedPlan(lowered, partial(_plan_graph, settings=settings))
            elif lowered.changed or any(dtype_name(value) == "bfloat16" for value in outputs):
                self._plan = _plan_graph(lowered.model, settings)
            else:
                self._plan = HostedPlan(untouched, settings)
        kinds: dict[type, str] = {HostedPlan: "hosted", StagedPlan: "staged"}
        self.plan = kinds.get(type(self._plan), "direct")
        self._interface, self._accepts = interface, interface.accepts
        self._run: Callable[[list[str] | None, dict[str, Any], Any], list[Any]] = self._plan.run

    def _after_fork(self) -> None:
        """ONNX Runtime's threads are gone in a child, so its session is built anew on first use."""
        forks.never_free(self._plan)
        stale, lock = self._plan, threading.Lock()

        def rebuild_and_run(*arguments: Any) -> list[Any]:
            with lock:
                if self._plan is stale:
                    self._build(self._keepsake.source())
            return self._plan.run(*arguments)

        self._run = rebuild_and_run


def _plan_graph(model: ir.Model, settings: Settings) -> Plan:
    if runs_directly(model.graph, {node for node in model.graph if node.domain == DOMAIN}):
        return direct_plan(model.graph, settings)
    return hosted_plan(model, settings)


def _with_inferred_shape(arg: NodeArg, value: ir.Value) -> NodeArg:
    shape = shape_of(value)
    if shape is None or not dtype_name(value):
        return arg
    return dataclasses.replace(arg, shape=list(shape), ranked=True)
