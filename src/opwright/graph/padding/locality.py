"""Which nodes compute each token from that token alone, and on which axis their tokens then lie.

The batch is always the first axis. Axis 0 means that batch and length are merged into it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from opwright.dtypes import SHORT_NAMES
from opwright.graph.shapes import Inference
from opwright.graph.shapes.contents import RESHAPING
from opwright.graph.shapes.rules import ELEMENTWISE
from opwright.graph.shapes.sizes import Size, Sizes, product
from opwright.registry.backends import DOMAIN
from opwright.registry.node_types import input_places
from opwright.registry.values import dtype_name, input_of, operand
from opwright.rewrite.constants import axes_of, constant

_REDUCING = ("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
NORMS = ("LayerNormalization", "RMSNormalization")
PRODUCTS = ("Gemm", "MatMul", "QuantizedMatMul")
RELATIVE = "RelativeScores"
MASK_INPUTS = input_places("Attention", "Bias", "Keep", "Mask")


@dataclass(frozen=True)
class Local:
    axis: int
    """Of the node's results."""
    packed: Sequence[int] = ()
    """The inputs from outside the region that vary by token, and so must be packed too."""


class Locality:
    def __init__(self, inference: Inference, batch: Size, length: Size, opset: int) -> None:
        self._inference, self.batch, self.length, self._opset = inference, batch, length, opset

    def shape(self, value: ir.Value | None) -> Sizes | None:
        return self._inference.fact(value).shape

    def holds_tokens(self, value: ir.Value, axis: int) -> bool:
        shape = self.shape(value)
        if shape is None or axis >= len(shape):
            return False
        if axis == 0:
            return shape[0] == self.batch * self.length
        return shape[0] == self.batch and shape[axis] == self.length

    def of(self, node: ir.Node, axes: Mapping[ir.Value, int]) -> Local | None:
        """``axes`` has the values of the region, of which the node reads some."""
        inside = {i: axes[v] for i, v in enumerate(node.inputs) if v is not None and v in axes}
        rule = self._rule(node)
        found = rule(node, inside) if rule and inside else None
        if found and node.op_type not in ("Attention", RELATIVE):
            named = (value for value in node.outputs if value.name != "")
            return found if all(self.holds_tokens(v, found.axis) for v in named) else None
        return found

    def as_a_start(self, node: ir.Node, axes: Mapping[ir.Value, int]) -> Local | None:
        """A region starts at norms and products: what comes before them is cheap."""
        if node.op_type not in (*NORMS, *PRODUCTS) or any(v in axes for v in node.inputs):
            return None
        source = operand(node)
        if len(self.shape(source) or ()) != 3 or not self.holds_tokens(source, 1):
            return None
        local = self.of(node, {source: 1})
        same = (index for index, value in enumerate(node.inputs) if value is source)
        return local and Local(local.axis, (*same, *local.packed))

    def _rule(self, node: ir.Node) -> Callable[[ir.Node, dict[int, int]], Local | None] | None:
        name = node.op_type
        in_heads = {
            "Attention": self._attention,
            "Rotate": self._rotation,
            RELATIVE: self._relative,
        }
        if node.domain == DOMAIN and name in in_heads:
            return in_heads[name]
        if (node.domain, name) in ((DOMAIN, "Activate"), ("com.microsoft", "BiasGelu")):
            return self._elementwise
        if node.domain in ("", DOMAIN) and name in (*NORMS, *PRODUCTS):
            return self._norm if name in NORMS else self._product
        if node.domain:
            return None
        if name in ELEMENTWISE:
            return self._elementwise
        if name in RESHAPING:
            return self._reshape
        return self._transpose if name == "Transpose" else self._along_other_axes

    def _elementwise(
        self, node: ir.Node, inside: dict[int, int], operands: Sequence[int] | None = None
    ) -> Local | None:
        axis, result = next(iter(inside.values())), self.shape(node.outputs[0])
        packed = []
        for index in range(len(node.inputs)) if operands is None else operands:
            if (value := input_of(node, index)) is None:
                continue
            shape = self.shape(value)
            if shape is None or result is None:
                return None
            aligned = (1,) * (len(result) - len(shape)) + shape
            if index in inside:
                if inside[index] != axis or len(shape) != len(result):
                    return None
            elif aligned[0] != 1 or aligned[axis] != 1:
                if axis == 0 or dtype_name(value) not in SHORT_NAMES:
                    return None
                packed.append(index)
        return Local(axis, packed)

    def _norm(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        rank, axis = len(self.shape(node.inputs[0]) or ()), next(iter(inside.values()))
        if not rank or not inside.keys() <= {0, 3}:
            return None
        normalised = rank - node.attributes.get_int("axis", -1) % rank
        if axis >= len(self.shape(node.outputs[0]) or ()) - normalised:
            return None
        return self._elementwise(node, inside)

    def _product(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        a, b = (self.shape(value) or () for value in node.inputs[:2])
        if (
            not inside.keys() <= {0, 2, 3, 6, 7}
            or 0 not in inside
            or len(b) != 2
            or inside[0] >= len(a) - 1
        ):
            return None
        return (
            None
            if node.attributes.get_int("transA")
            else self._elementwise(
                node, inside, (0, 6, 7) if node.op_type == "QuantizedMatMul" else (0, 2, 3)
            )
        )

    def _attention(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        letters = [node.attributes.get_string(f"{name}_axes", "bhld") for name in "qkvy"]
        if not all(axes.startswith("b") for axes in letters):
            return None
        if inside != {index: axes.index("l") for index, axes in enumerate(letters[:3])}:
            return None
        found = Local(letters[3].index("l"))
        return found if self.holds_tokens(node.outputs[0], found.axis) else None

    def _relative(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        """Its scores keep their padding, and are right for attention alone to read."""
        sides = {i: name for i, name in ((0, "q"), (3, "k")) if input_of(node, i)}
        letters = {i: node.attributes.get_string(f"{sides[i]}_axes", "bhld") for i in sides}
        if inside != {i: axes.index("l") for i, axes in letters.items() if axes[0] == "b"}:
            return None
        [scores] = node.outputs
        as_a_mask = all(
            reader.op_identifier() == (DOMAIN, "Attention", "") and index in MASK_INPUTS
            for reader, index in scores.uses()
        )
        is_square = (self.shape(scores) or ())[2:] == (self.length, self.length)
        fits = inside.keys() == sides.keys() and is_square and not scores.is_graph_output()
        return Local(2) if as_a_mask and fits else None

    def _rotation(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        letters = node.attributes.get_string("x_axes", "bhld")
        if 0 not in inside or letters[0] != "b" or letters[inside[0]] not in "hl":
            return None
        return self._elementwise(node, {**inside, 0: "bhld".index(letters[inside[0]])}, (1, 2))

    def _reshape(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        before, after = self.shape(node.inputs[0]), self.shape(node.outputs[0])
        if inside.keys() != {0} or before is None or after is None:
            return None
        between = product(before[1 : inside[0]])
        for axis in (*range(1, len(after)), 0):
            others = [size for i, size in enumerate(after) if i not in (0, axis)]
            if (
                self.holds_tokens(node.outputs[0], axis)
                and product(after[1:axis]) == between
                and all(isinstance(size, int) and size > 0 for size in others)
            ):
                return Local(axis)
        return None

    def _transpose(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        order = list(node.attributes.get_ints("perm", ()))
        return Local(order.index(inside[0])) if order[:1] == [0] else None

    def _along_other_axes(self, node: ir.Node, inside: dict[int, int]) -> Local | None:
        axis, rank = next(iter(inside.values())), len(self.shape(node.inputs[0]) or ())
        expected = range(len(node.inputs)) if node.op_type == "Concat" else (0,)
        touched = self._touched_axes(node)
        if inside != dict.fromkeys(expected, axis) or not touched or not rank:
            return None
        keeps_rank = len(self.shape(node.outputs[0]) or ()) == rank
        apart = all(a % rank > axis or (keeps_rank and 0 < a % rank < axis) for a in touched)
        return Local(axis) if apart else None

    def _touched_axes(self, node: ir.Node) -> Sequence[int] | None:
        if node.op_type in ("Concat", "Gather", "Split"):
            return [node.attributes.get_int("axis", 0)]
        if node.op_type in ("LogSoftmax", "Softmax"):
            axis = node.attributes.get_int("axis", -1 if self._opset >= 13 else 1)
            rank = len(self.shape(operand(node)) or (1,))
            return [axis] if self._opset >= 13 else range(axis % rank, rank)
        if node.op_type == "Slice":
            listed = constant(input_of(node, 3))
            return None if listed is None else listed.ravel().tolist()
        return axes_of(node) if node.op_type in _REDUCING else None
