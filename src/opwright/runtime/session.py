"""The drop-in for ``onnxruntime.InferenceSession``."""

import dataclasses
import pickle
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import onnxruntime as ort

from opwright.arguments import thread_count
from opwright.graph.explanation import Explanation
from opwright.graph.host import CPU
from opwright.graph.source import ModelLike, read_source
from opwright.registry import store
from opwright.registry.selection import make_options
from opwright.registry.tuning import Tuning
from opwright.runtime import forks
from opwright.runtime.building import Built, build, release_garbage
from opwright.runtime.given import Given
from opwright.runtime.host_options import Host, configured_host
from opwright.runtime.hosted import HostedPlan
from opwright.runtime.interface import NodeArg, are_kept
from opwright.runtime.metadata import ModelMetadata, metadata_of
from opwright.runtime.plan import Run, Settings


class Session:
    """Runs a model on our kernels where they are the best path, and on ONNX Runtime's elsewhere.

    Args:
        model: A ModelProto, a path or bytes.
        threads: By default, every CPU that the process may use.
        isa: One of ``cpu_info().isas``; by default the best.
        precision: ``"fp16"`` stores float32 weights in float16. ``"bf16"`` lets float32 products
            round to bfloat16 where that is faster. ``"int8"`` quantises the products.
        disable: Names of backends, kernels and fusions to leave out of this Session.
        tuning: Values for ``tuning_parameters()``, by key.
        backend: A backend to try first, such as ``"portable"``.
        configure: Called with the ``SessionOptions`` that ONNX Runtime would host the graph with.
        padding: ``"skip"`` leaves padded tokens out, and makes their outputs zero.
        keep_exact: Names of nodes that ``precision`` must leave alone.
        sess_options: As ONNX Runtime takes them. ``threads`` goes before their own count.
        providers: Likewise. With any but the CPU's first, ONNX Runtime runs the model untouched.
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
        padding: str = "keep",
        keep_exact: Iterable[str] = (),
        sess_options: ort.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
    ) -> None:
        if sess_options is not None and configure is not None:
            raise ValueError("give sess_options or configure, not both")
        self._given = Given(sess_options, {} if providers is None else {"providers": providers})
        self.threads = thread_count(threads) or self._given.threads
        self._options = make_options(
            isa=isa,
            precision=precision,
            disable=disable,
            backend=backend,
            tuning=tuning,
            padding=padding,
            keep_exact=keep_exact,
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
        # A fork or a copy builds anew, whatever has become of the file and the registry.
        self._source, self._operators = read_source(model).private_copy(), store.snapshot()
        self._start()
        self._built.warn_of_faults()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: ort.RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs, or all of them for None. Safe to call from many threads at once."""
        feeds: Any = input_feed
        run = self._run
        if not self._accepts(feeds):
            feeds = self._interface.conform(feeds)
            if not are_kept(self._interface.promises(feeds)):
                run = self._run_cautiously
        if output_names is None:
            return run(None, feeds, run_options)
        return run(self._interface.output_names(output_names), feeds, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._interface.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._interface.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._interface.overridable)

    def explain(self) -> Explanation:
        """A row per node: what runs it, and why. Its ``summary()`` fits on one screen."""
        return self._built.explain()

    def get_providers(self) -> list[str]:
        return list(self._hosted.get_providers()) if self._hosted else [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._hosted.get_provider_options()) if self._hosted else {CPU: {}}

    def get_session_options(self) -> ort.SessionOptions:
        """Those that it was given, or else those that ONNX Runtime would host the graph with."""
        return self._given.options or configured_host(self.threads, self._configure).options

    def get_modelmeta(self) -> ModelMetadata:
        return metadata_of(self._source)

    def get_profiling_start_time_ns(self) -> int:
        return int(self._hosted.get_profiling_start_time_ns()) if self._hosted else 0

    @property
    def _hosted(self) -> ort.InferenceSession | None:
        plan = self._built.plan
        return plan.session if isinstance(plan, HostedPlan) else None

    def end_profiling(self) -> str | None:
        """The file with ONNX Runtime's trace, if it is the host and ``configure`` asked for one."""
        return (self._hosted and self._hosted.end_profiling()) or None

    def __repr__(self) -> str:
        routes = self._built.routes
        native = sum(row.route == "native" for row in routes)
        return f"<opwright.Session: {native} of {len(routes)} nodes native, {self.plan} plan>"

    def __copy__(self) -> "Session":
        rebuild, arguments = self._recipe()
        with store.as_of(self._operators):
            return rebuild(*arguments)

    def __deepcopy__(self, memo: object) -> "Session":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._given.options is not None:
            raise pickle.PicklingError("SessionOptions cannot be pickled; use configure= instead")
        needed = []
        for domain, op_type, backend in self._built.backends:
            operator = store.find_operator(domain, op_type)
            if operator is None or backend not in operator.backends:
                raise pickle.PicklingError(
                    f"this Session runs {op_type} on the backend {backend.name!r}, which is no "
                    "longer registered, and a pickle does not carry it"
                )
            needed.append((domain, op_type, backend.name))
        rebuild, arguments = self._recipe()
        return (partial(_with_backends, sorted(needed), rebuild) if needed else rebuild), arguments

    def _recipe(self) -> tuple[Callable[..., "Session"], tuple[Any, ...]]:
        rebuild = partial(Session, backend=self._options.backend, configure=self._configure)
        if self._options.padding != "keep":
            rebuild = partial(rebuild, padding=self._options.padding)
        if self._options.keep_exact:
            rebuild = partial(rebuild, keep_exact=sorted(self._options.keep_exact))
        if self._given.options is not None or self._given.arguments:
            rebuild = partial(rebuild, sess_options=self._given.options, **self._given.arguments)
        return rebuild, (self._source, *self._arguments)

    def _build(self, *, trusting: bool) -> Built:
        settings = Settings(self._source.label, self.threads, self._options.tuning, self._new_host)
        with store.as_of(self._operators):
            built = build(self._source, self._options, settings, trusting=trusting)
        release_garbage(self._source, built)
        if built.kind != "direct":
            forks.tell_in_children(self)
        return built

    def _new_host(self) -> Host:
        if self._given.options is None:
            host = configured_host(self.threads, self._configure)
            aside = host.aside or self._given.other_provider
            return dataclasses.replace(host, aside=aside, arguments=self._given.arguments)
        host = self._given.host_for(self._source)
        if not host.aside:
            host.options.intra_op_num_threads = self.threads
        return host

    def _start(self) -> None:
        built = self._build(trusting=True)
        self._cautious: Built | None = None
        self._lock = threading.Lock()
        self._built, self.plan = built, built.kind
        self._interface, self._accepts = built.interface, built.interface.accepts
        self._run: Run = self._run_and_check if built.hints else built.plan.run

    def _run_and_check(
        self, names: list[str] | None, feeds: dict[str, Any], options: Any
    ) -> list[Any]:
        """For a plan that took declared shapes for facts."""
        built = self._built
        wanted = names or [arg.name for arg in self._interface.outputs]
        with suppress(ValueError):  # the cautious plan repeats any error that no hint caused
            results = built.plan.run([*wanted, *built.hints], feeds, options)
            found = (shape.tolist() for shape in results[len(wanted) :])
            hinted = zip(built.hints.values(), found, strict=True)
            if are_kept([*self._interface.promises(feeds), *hinted]):
                return results[: len(wanted)]
        results = self._run_cautiously(names, feeds, options)
        self._run = self._run_cautiously
        return results

    def _run_cautiously(
        self, names: list[str] | None, feeds: dict[str, Any], options: Any
    ) -> list[Any]:
        """For shapes that are not as the model declares, though ONNX Runtime accepts them."""
        with self._lock:
            if self._cautious is None:
                self._cautious = self._build(trusting=False)
        return self._cautious.plan.run(names, feeds, options)

    def _after_fork(self) -> None:
        """ONNX Runtime's threads are gone in a child, so its session is built anew on first use."""
        forks.never_free((self._built, self._cautious))
        stale, lock = self._built, threading.Lock()
        self._cautious, self._lock = None, threading.Lock()

        def rebuild_and_run(*arguments: Any) -> list[Any]:
            with lock:
                if self._built is stale:
                    self._start()
            return self._run(*arguments)

        self._run = rebuild_and_run


def _with_backends(
    needed: Sequence[tuple[str, str, str]], rebuild: Callable[..., Session], *arguments: Any
) -> Session:
    """Pickles name this function."""
    for domain, op_type, name in needed:
        operator = store.find_operator(domain, op_type)
        if operator is None or all(backend.name != name for backend in operator.backends):
            raise pickle.UnpicklingError(
                f"this Session runs {op_type} on the backend {name!r}; register that first"
            )
    return rebuild(*arguments)
