"""The format of the models that ``optimize`` saves: marking it, and reading it back."""

import onnx_ir as ir

from opwright import _core
from opwright.graph import edit
from opwright.registry import store
from opwright.registry.backends import DOMAIN, NativeBackend
from opwright.registry.compiled import COMPILED
from opwright.registry.node_types import hosted_name, node_types
from opwright.registry.tuning import tuning_parameters
from opwright.registry.values import all_nodes, dtype_name, input_of, is_used, node_label

FORMAT_KEY = "opwright.format_version"
_NODE_KEY = "format_version"
_RANGE = 8
_METRICS_OF_FORMAT_2 = ("chebyshev", "inner_product", "nan_sqeuclidean")
_FORMAT_1 = ("BiasGelu", "CDist", "Erf", "Gelu", "Gemm", "MatMul", "NearestNeighbors")


def mark(model: ir.Model) -> None:
    """With the oldest format that has all that the model uses."""
    newest = 1
    for node in all_nodes(model.graph):
        if node.op_identifier() == (DOMAIN, COMPILED, ""):
            raise ValueError(
                f"{node.name!r} runs on a compiled kernel, which a saved model cannot carry; "
                "pass disable=['compiled'], or save it with opwright.optimize"
            )
        if node.domain == DOMAIN:
            newest = max(newest, version := 1 if _is_in_format_1(node) else 2)
            node.op_type = hosted_name(node.op_type, list(map(dtype_name, node.inputs)))
            # The library sees nodes, but not the model's metadata.
            node.attributes[_NODE_KEY] = ir.AttrInt64(_NODE_KEY, version)
    model.metadata_props[FORMAT_KEY] = str(newest)


def _is_in_format_1(node: ir.Node) -> bool:
    plain = node.attributes.get_string("activation", "") in ("", "gelu")
    plain &= node.attributes.get_string("metric", "") not in _METRICS_OF_FORMAT_2
    return node.op_type in _FORMAT_1 and plain and not any(node.inputs[3:])


def _undo_bfloat16(node: ir.Node) -> None:
    """Whether values pass as bfloat16 was the last Session's choice too."""
    suffix = next((s for s in ("_in_out", "_in", "_out") if node.op_type.endswith(s)), "")
    node.op_type = node.op_type.removesuffix(suffix)
    for value in edit.through_views(node.outputs[0]) if suffix.endswith("_out") else ():
        value.type = ir.TensorType(ir.DataType.FLOAT)


def unlink_ranges(model: ir.Model) -> None:
    """Which node finds a quantiser's range was the last Session's choice too."""
    for node in all_nodes(model.graph):
        if node.op_identifier() != (DOMAIN, "QuantizedMatMul", "") or not (
            found := input_of(node, _RANGE)
        ):
            continue
        node.resize_inputs(_RANGE)
        if (maker := found.producer()) and maker.domain == DOMAIN and not is_used(found):
            maker.resize_outputs(1 + any(map(is_used, maker.outputs[1:])))


def reopen(model: ir.Model, label: str) -> None:
    """Give back their own domain to the nodes that lowering only renamed, to be routed anew."""
    version = model.metadata_props.get(FORMAT_KEY, "1")
    if not version.isdecimal() or int(version) > _core.FORMAT_VERSION:
        raise ValueError(
            f"{label} has opwright format {version!r}, but this release reads up to "
            f"{_core.FORMAT_VERSION}; upgrade opwright"
        )
    if DOMAIN not in model.opset_imports:
        return
    homes = {
        declared.hosted_name(signature): operator
        # Where two operators share a name, the one of our own domain comes last and wins.
        for operator in sorted(store.all_operators(), key=lambda o: o.domain == DOMAIN)
        if any(isinstance(backend, NativeBackend) for backend in operator.backends)
        and operator.op_type in node_types()
        and not operator.is_onnxruntimes
        for declared in [node_types()[operator.op_type]]
        for signature in declared.signatures
    }
    unlink_ranges(model)
    choices = (_NODE_KEY, "isa", "without", *(parameter.key for parameter in tuning_parameters()))
    for node in all_nodes(model.graph):
        if node.domain != DOMAIN:
            continue
        if "prepared" in node.attributes:
            raise ValueError(
                f"{label} was saved from inside a Session, and {node_label(node)} has lost its "
                "weights; save the original model with opwright.optimize"
            )
        for name in choices:  # those of the last Session
            node.attributes.pop(name, None)
        _undo_bfloat16(node)
        home = store.find_operator(DOMAIN, node.op_type) or homes.get(node.op_type)
        if home is None:
            raise ValueError(f"{node_label(node)} is unknown to this release; upgrade opwright")
        node.domain, node.op_type = home.domain, home.op_type
        model.opset_imports.setdefault(home.domain, home.since)
