"""Lets a run check the declared shapes that were taken for facts, for want of any other."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from opwright.graph import edit
from opwright.graph.shapes import Inference
from opwright.registry.shape_rule import Dim


@dataclass(frozen=True)
class Hints:
    nodes: Sequence[ir.Node]
    """A Shape for each. Their results are the graph's last outputs."""
    shapes: Sequence[tuple[Dim, ...]]

    @property
    def outputs(self) -> list[str]:
        return [node.outputs[0].name or "" for node in self.nodes]

    def hide(self) -> None:
        """ONNX Runtime would believe a hint, and answer the check with it."""
        for value in filter(None, (node.inputs[0] for node in self.nodes)):
            if not value.is_graph_input():
                value.shape = None


def watch_hints(model: ir.Model, inference: Inference) -> Hints:
    nodes = []
    for value in inference.hinted:
        model.opset_imports.setdefault("", edit.new_emitter(model).opset)
        name = f"{value.name}/shape"
        result = ir.Value(name=name, type=ir.TensorType(ir.DataType.INT64))
        nodes.append(ir.node("Shape", [value], outputs=[result], name=name))
        model.graph.insert_after(value.producer() or model.graph[-1], nodes[-1])
        model.graph.outputs.append(result)
    return Hints(nodes, list(inference.hinted.values()))
