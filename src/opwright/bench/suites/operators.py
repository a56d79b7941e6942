"""One-node models made from the registry's cases."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import onnx

from opwright.bench.accuracy import judge_case
from opwright.bench.settings import Settings
from opwright.bench.workload import Contest, Workload
from opwright.dtypes import BFLOAT16, HALF_TYPES
from opwright.graph import shapes
from opwright.graph.corpus import case_model
from opwright.graph.expand import expand_node
from opwright.graph.load import load, to_proto
from opwright.graph.source import read_source
from opwright.measure.stock import ONNXRUNTIME, OURS, PeerUnavailable, open_stock, stock_run
from opwright.measure.timing import Call
from opwright.registry import store
from opwright.registry.backends import OnnxRuntimeBackend
from opwright.registry.cases import Case
from opwright.registry.operator import Operator
from opwright.registry.selection import make_options, registered_backends
from opwright.runtime.session import Session

_ONNXRUNTIME_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")


def workloads() -> Iterator[Workload]:
    for operator in store.all_operators():
        if operator.reference:
            yield from (case_workload(operator, case) for case in operator.cases())


def case_workload(operator: Operator, case: Case) -> Workload:
    """Operators that share their kernels share a suite, which is named after those."""
    family = operator.backends[-1].family if operator.backends else operator.op_type.lower()
    return Workload(
        family.replace("_", "-"), case.name, case.dtype, partial(_contest, operator, case)
    )


@contextmanager
def _contest(operator: Operator, case: Case, settings: Settings) -> Iterator[Contest]:
    inputs = case.inputs(settings.seed)
    given = [array for array in inputs if array is not None]
    model, feeds = case_model(operator, case, inputs)
    session = Session(
        model, settings.threads, settings.isa, disable=case.disable, tuning=settings.tuning
    )
    calls: dict[str, Call] = {OURS: partial(session.run, None, feeds)}
    outputs = session.run(None, feeds)

    peer, peer_feeds, notes = ONNXRUNTIME, feeds, []
    if case.dtype == "bfloat16":
        peer = f"{ONNXRUNTIME} float32"
        widened = [a if a is None or a.dtype != BFLOAT16 else a.astype("float32") for a in inputs]
        model, peer_feeds = case_model(operator, case, widened)
        notes.append("ONNX Runtime has no bfloat16 kernel, so it runs the same values in float32")
    if operator.domain not in _ONNXRUNTIME_DOMAINS and operator.decomposition:
        model = _decomposed(model, operator)
        steps = (node.op_type for node in model.graph.node if node.op_type != "Constant")
        notes.append(f"ONNX Runtime runs {', '.join(steps)}")
    source = read_source(model)
    try:
        calls[peer] = stock_run(open_stock(source, settings.threads, session.plan), peer_feeds)
    except PeerUnavailable as error:
        notes.append(str(error))
    yield Contest(
        calls=calls,
        peers=(peer,) if peer in calls else (),
        judge=partial(judge_case, operator, case, inputs, settings),
        shapes=tuple(array.shape for array in given),
        session=session,
        kernel=_intended_kernel(operator, case, settings),
        peer_model=(source, peer_feeds) if peer in calls else None,
        multiply_adds=case.multiply_adds,
        bytes_moved=sum(array.nbytes for array in (*given, *outputs)),
        gated=case.gated,
        notes=tuple(notes),
    )


def _intended_kernel(operator: Operator, case: Case, settings: Settings) -> str | None:
    """The registry's best, unless routing is free to leave the operator to ONNX Runtime."""
    options = make_options(isa=settings.isa, disable=case.disable)
    if case.dtype == "int8":  # which names the weights' type, not the first input's
        return None if options.isa == "scalar" else "gemm.i8"
    backends = registered_backends(operator, case.dtype, options)
    if operator.schema is None or not backends or isinstance(backends[0], OnnxRuntimeBackend):
        return None
    if operator.is_onnxruntimes and case.dtype in HALF_TYPES:  # beside other nodes, it is promoted
        return backends[0].family
    return backends[0].kernel_name(case.dtype, options)


def _decomposed(model: onnx.ModelProto, operator: Operator) -> onnx.ModelProto:
    """One step only, which keeps ONNX Runtime's own fused operators."""
    graph = load(model)
    shapes.infer(graph)
    expand_node(graph, graph.graph[0], operator)
    return to_proto(graph)
