"""Builds the small models that the demo and the suites run."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opwright.dtypes import Array

_OPSET, _IR_VERSION = 20, 10


def make_model(
    nodes: Sequence[onnx.NodeProto],
    feeds: Mapping[str, Array],
    constants: Mapping[str, Array],
    outputs: Mapping[str, np.dtype[np.generic]],
) -> onnx.ModelProto:
    element = helper.np_dtype_to_tensor_dtype
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info(n, element(a.dtype), a.shape) for n, a in feeds.items()],
        [helper.make_tensor_value_info(n, element(dtype), None) for n, dtype in outputs.items()],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = {**{node.domain: 1 for node in nodes}, "": _OPSET}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
