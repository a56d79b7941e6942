"""An ``onnxruntime.InferenceSession`` whose graph has our nodes in it."""

import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnxruntime as ort

from opwright.graph.explanation import Explanation, Route
from opwright.graph.host import ORT_ERRORS, StockSession
from opwright.graph.optimize import without_python_backends
from opwright.graph.source import read_source
from opwright.registry import store
from opwright.registry.node_types import family_of
from opwright.registry.selection import make_options
from opwright.rewrite.private import adopt_session
from opwright.runtime.building import (
    Built,
    build,
    release_garbage,
    untouched_note,
    untouched_routes,
)
from opwright.runtime.given import Given
from opwright.runtime.host_options import Host
from opwright.runtime.hosted import HostedPlan
from opwright.runtime.interface import are_kept
from opwright.runtime.metadata import metadata_of
from opwright.runtime.plan import Settings

OUR_OPTIONS = ("isa", "precision", "disable", "tuning", "backend", "padding", "keep_exact")


class _StandAside(Exception):
    """With the reason."""


class _Lowering:
    """The sessions that run one model on our kernels."""

    def __init__(self, model: Any, given: Given, options: Any) -> None:
        self._given, self._options, self._operators = given, options, store.snapshot()
        source = read_source(model)
        self._first: list[Host] = [given.host_for(source)]
        if reason := self._first[0].aside:
            raise _StandAside(reason)
        self._source, self._lock = source.private_copy(), threading.Lock()
        self.metadata = metadata_of(source)
        # A profile must come from one session, so that one cannot rest on the inputs' names.
        trusting = not (given.options and given.options.enable_profiling)
        self.built = self._build(trusting)
        self.trusts = trusting and self.built.interface.shares_names
        self._cautious = None if self.trusts else self.built

    def _build(self, trusting: bool) -> Built:
        def new_host() -> Host:
            return self._first.pop() if self._first else self._given.host_for(self._source)

        source, tuning = self._source, self._options.tuning
        settings = Settings(source.label, self._given.threads, tuning, new_host, drop_in=True)
        with store.as_of(self._operators):
            built = build(source, self._options, settings, trusting=trusting)
        release_garbage(source, built)
        return built

    def cautious(self) -> ort.InferenceSession:
        """It does not take dimensions of the same name to be equal."""
        with self._lock:
            self._cautious = self._cautious or self._build(trusting=False)
        return _session_of(self._cautious)

    def suits(self, feeds: Any) -> bool:
        """ONNX Runtime lets dimensions of one name differ, which the usual session cannot."""
        interface = self.built.interface
        if not self.trusts or (type(feeds) is dict and interface.accepts(feeds)):
            return True
        with suppress(AttributeError, TypeError, ValueError, RuntimeError):  # ONNX Runtime will say
            shapes = {name: _shape_of(value) for name, value in feeds.items()}
            return are_kept(
                ([dim if isinstance(dim, str) else None for dim in assumed], shapes[name])
                for name, assumed in interface.assumed.items()
                if len(assumed) == len(shapes.get(name, ()))
            )
        return True

    def stock(self) -> ort.InferenceSession:
        options = self._given.copy()
        options.enable_profiling = False
        return HostedPlan(
            self._source.data, Host(options), "", self._source.path and self._source.path.parent
        ).session


def _shape_of(value: Any) -> Sequence[int]:
    if isinstance(value, ort.OrtValue):
        return list(value.shape()) if value.is_tensor() else ()
    return list(np.shape(value))


def _session_of(built: Built) -> ort.InferenceSession:
    assert isinstance(built.plan, HostedPlan)
    return built.plan.session


class InferenceSession(ort.InferenceSession):  # type: ignore[misc]
    """ONNX Runtime's class, with opwright's kernels wherever they are the best path.

    It takes the same arguments, and by keyword the options of `Session`: ``precision``,
    ``padding``, ``keep_exact``, ``isa``, ``disable``, ``backend`` and ``tuning``.
    """

    _opwright_passed_over: tuple[str, ...] = ()

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: ort.SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        ours = {name: kwargs.pop(name) for name in OUR_OPTIONS if name in kwargs}
        self._opwright_recipe = (
            path_or_bytes,
            sess_options,
            kwargs,
            without_python_backends(make_options(**ours)),
        )
        self._opwright_open(providers, provider_options)
        if self._opwright:
            self._opwright.built.warn_of_faults()

    def _opwright_open(self, providers: Any, provider_options: Any) -> None:
        model, sess_options, kwargs, options = self._opwright_recipe
        arguments = {
            "providers": providers,
            "provider_options": provider_options,
            "enable_fallback": 1,
            **kwargs,
        }
        self._opwright: _Lowering | None = None
        self._opwright_bindings: weakref.WeakSet[Any] = weakref.WeakSet()
        try:
            if not isinstance(model, str | bytes | os.PathLike):
                raise _StandAside("it is neither a path nor bytes")
            given = Given(sess_options, arguments, self._opwright_passed_over)
            lowering = _Lowering(model, given, options)
            adopt_session(self, _session_of(lowering.built), model, given.copy(), lowering.metadata)
            self._opwright = lowering
            return
        except Exception as error:
            failed = not isinstance(error, _StandAside)
            reason = f"opwright could not load it ({error})" if failed else str(error)
        # If the model is at fault, this raises just what ONNX Runtime raises.
        StockSession.__init__(self, model, sess_options, **arguments)
        self._opwright_reason = reason
        if failed:
            warnings.warn(untouched_note(reason), RuntimeWarning, stacklevel=3)

    def explain(self) -> Explanation:
        """A row per node: what runs it, and why."""
        if self._opwright:
            return self._opwright.built.explain()
        routes: list[Route] = []
        with suppress(OSError, ValueError):
            proto = read_source(self._opwright_recipe[0]).sketch()[0]
            routes = untouched_routes(proto, self._opwright_reason)
        return Explanation(routes, [untouched_note(self._opwright_reason)])

    def set_providers(self, providers: Any = None, provider_options: Any = None) -> None:
        self._opwright_open(providers, provider_options)

    def _opwright_run(self, method: Callable[..., Any], names: Any, feeds: Any, *more: Any) -> Any:
        if not (lowering := self._opwright):
            return method(self, names, feeds, *more)
        try:
            return method(
                self if lowering.suits(feeds) else lowering.cautious(), names, feeds, *more
            )
        except ORT_ERRORS as error:
            node = re.search(r"while running (\w+) node", str(error))
            if not node or family_of(node[1]) is None:
                raise
        # One of our nodes refused these feeds. ONNX Runtime says how its own would have.
        return method(lowering.stock(), names, feeds, *more)

    def run(self, output_names: Any, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        return self._opwright_run(StockSession.run, output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        return self._opwright_run(
            StockSession.run_with_ort_values, output_names, input_dict_ort_values, run_options
        )

    def run_async(
        self,
        output_names: Any,
        input_feed: Any,
        callback: Any,
        user_data: Any,
        run_options: Any = None,
    ) -> Any:
        return self._opwright_run(
            StockSession.run_async, output_names, input_feed, callback, user_data, run_options
        )

    def _opwright_for_any_shapes(self) -> ort.InferenceSession:
        """For the calls whose feeds cannot be seen."""
        return self._opwright.cautious() if self._opwright and self._opwright.trusts else self

    def run_with_ortvaluevector(
        self,
        run_options: Any,
        feed_names: Any,
        feeds: Any,
        fetch_names: Any,
        fetches: Any,
        fetch_devices: Any,
    ) -> Any:
        return StockSession.run_with_ortvaluevector(
            self._opwright_for_any_shapes(),
            run_options,
            feed_names,
            feeds,
            fetch_names,
            fetches,
            fetch_devices,
        )

    def io_binding(self) -> ort.IOBinding:
        binding = StockSession.io_binding(self._opwright_for_any_shapes())
        self._opwright_bindings.add(binding)
        return binding

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        session = self._opwright_for_any_shapes() if iobinding in self._opwright_bindings else self
        StockSession.run_with_iobinding(session, iobinding, run_options)
