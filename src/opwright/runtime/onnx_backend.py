"""Session behind the interface of ``onnx.backend``, which onnx's own tests drive."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import version_converter
from onnx.backend import base

from opwright.graph.builder import GraphBuilder
from opwright.graph.host import newest_opset
from opwright.runtime.session import Session


class PreparedModel(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, one array, or the arrays in the model's order."""
        if not isinstance(inputs, Mapping):
            names = [arg.name for arg in self.session.get_inputs()]
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(names):
                raise ValueError(f"got {len(arrays)} inputs, but the model takes {names}")
            inputs = dict(zip(names, arrays, strict=True))
        return tuple(self.session.run(None, inputs, **kwargs))


def _loadable(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx writes its tests in its latest opset, which ONNX Runtime may not load yet."""
    newest = newest_opset()
    if all(entry.domain or entry.version <= newest for entry in model.opset_import):
        return model
    try:
        older = version_converter.convert_version(model, newest)
    except (RuntimeError, version_converter.ConvertError):
        return model  # it needs the newer opset, and the Session says so
    older.ir_version = onnx.helper.find_min_ir_version_for(older.opset_import, ignore_unknown=True)
    return older


class Backend(base.Backend):
    """Keywords of ``prepare`` go to `Session`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        if not cls.supports_device(device):
            raise ValueError(f"opwright runs on the CPU, not on {device!r}")
        # onnx's test runner passes its tolerances along.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        return PreparedModel(Session(_loadable(model), **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """``inputs`` has an array for each input of the node that is not left out."""
        opset = kwargs.pop("opset_version", None)
        g = GraphBuilder() if opset is None else GraphBuilder(opset)
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        values = {name: g.input(name, array.dtype, array.shape) for name, array in feeds.items()}
        attributes: dict[str, Any] = {
            a.name: ir.serde.deserialize_attribute(a) for a in node.attribute
        }
        outputs = g.node(
            node.op_type,
            *map(values.get, node.input),
            domain=node.domain,
            outputs=len(node.output),
            **attributes,
        )
        for value, name in zip(outputs, node.output, strict=True):
            if name:
                g.output(value)
        return cls.prepare(g.model(), device, **kwargs).run(feeds)
