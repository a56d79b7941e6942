"""The plan in which ONNX Runtime hosts the graph, and our nodes run inside it."""

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir

from opwright import _core
from opwright.dtypes import kernel_ready
from opwright.graph import edit, saved_format
from opwright.graph.host import CPU, ORT_ERRORS, open_session, plain_message
from opwright.graph.load import fix_names
from opwright.graph.weights import Blobs
from opwright.machine import library_path
from opwright.registry.backends import DOMAIN
from opwright.registry.node_types import hosted_name
from opwright.registry.values import all_nodes, dtype_name
from opwright.rewrite.constants import constant
from opwright.rewrite.private import bare_run, forget_model_bytes
from opwright.runtime.bfloat16_ends import WideEnds, widen_inputs, widen_outputs, with_conversions
from opwright.runtime.bundles import bundle, needs_single_nodes
from opwright.runtime.handover import Handover
from opwright.runtime.host_options import FOLDER_ENTRY, Host
from opwright.runtime.plan import Settings, prepare

_MOST_HELD = 1 << 14  # elements of a constant that each of its readers gets a copy of


class HostedPlan:
    def __init__(
        self,
        model: bytes | Path,
        host: Host,
        label: str,
        weights_folder: Path | None = None,
        ends: WideEnds | None = None,
    ) -> None:
        if weights_folder:
            host.options.add_session_config_entry(FOLDER_ENTRY, str(weights_folder))
        self.session = open_session(model, host.options, label, **host.arguments)
        forget_model_bytes(self.session)
        # A Session checks the feeds itself, and the other checks concern other providers.
        on_cpu = self.session.get_providers() == [CPU]
        run = bare_run(self.session) if on_cpu else self.session.run
        self._run = with_conversions(run, self.session, ends or WideEnds())
        self._host = host  # holds the values that its options were given
        self._outputs = [arg.name for arg in self.session.get_outputs()]

    def run(self, names: list[str] | None, feeds: dict[str, Any], run_options: Any) -> list[Any]:
        try:
            return self._run(self._outputs if names is None else names, feeds, run_options)
        except ORT_ERRORS as error:
            raise ValueError(plain_message(error)) from None


def untouched_plan(outline: onnx.ModelProto, blobs: Blobs, settings: Settings) -> HostedPlan:
    host = settings.take_host()
    with Handover(embedded=bool(host.options.optimized_model_filepath)) as handover:
        data, folder = handover.of_outline(outline, blobs)
        return HostedPlan(data, host, settings.label, folder)


def hosted_plan(model: ir.Model, settings: Settings) -> HostedPlan:
    host = settings.take_host()
    # A model that ONNX Runtime saves must stand alone, so its nodes pack their own weights.
    saved = bool(host.options.optimized_model_filepath)
    ours = [node for node in all_nodes(model.graph) if node.domain == DOMAIN]
    if ours:
        host.options.register_custom_ops_library(library_path())
    if saved:
        for node in ours:
            node.attributes.update({k: ir.AttrInt64(k, v) for k, v in settings.tuning.items()})
        saved_format.mark(model)
    # The handles must last until the graph has loaded.
    handles = {} if saved else {node: _hand_over(node, settings) for node in ours}
    outputs = {} if settings.drop_in else widen_outputs(model)
    inputs = set() if settings.drop_in or saved else widen_inputs(model.graph)
    fix_names(model)
    ends = WideEnds(inputs, {name: value.name or "" for name, value in outputs.items()})
    _bundles = [] if needs_single_nodes(host.options) else bundle(model.graph, handles)
    with Handover(embedded=saved) as handover:
        data, folder = handover.of_graph(model)
        return HostedPlan(data, host, settings.label, folder, ends)


def _hand_over(node: ir.Node, settings: Settings) -> _core.PreparedHandle:
    """Pack a node's weights here, and take them out of the graph, so that they are held once."""
    native, absorbed = prepare(node, settings)
    node.op_type = hosted_name(node.op_type, list(map(dtype_name, node.inputs)))
    small = {
        index: kernel_ready(array)
        for index, value in enumerate(node.inputs)
        if index not in {0, *absorbed} and (array := constant(value, _MOST_HELD)) is not None
    }
    for index in (*absorbed, *small):
        value = node.inputs[index]
        assert value is not None
        node.replace_input_with(index, None)
        edit.prune(edit.release(value))
    handle = _core.PreparedHandle(
        native, settings.threads, tuple(map(small.get, range(len(node.inputs))))
    )
    node.attributes["prepared"] = ir.AttrInt64("prepared", handle.id)
    return handle
