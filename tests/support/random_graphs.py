"""Random models of the kinds that people have, and their twins in float32 to hold them against."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

HALF, FULL = TensorProto.FLOAT16, TensorProto.FLOAT
WIDTHS = (4, 8, 32, 64)
MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Value:
    name: str
    type: int
    shape: tuple
    """As fed. The first axis is the batch, and no other is ever that long."""
    grid: bool = False
    """Whether it is exact in every type, so that no rounding of it can go either way."""


@dataclass
class Sample:
    model: onnx.ModelProto
    twin: onnx.ModelProto
    """The same with every float16 value in float32, but for the Casts' roundings."""
    feeds: dict
    coarse: bool
    """Whether a last bit can tip a rounding that the model asks for."""
    standard: bool
    """Whether `expand` has a decomposition for every node."""


class Maker:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.opset = int(rng.choice([13, 17, 18, 20, 21]))
        self.batch = int(rng.choice([3, 5]))
        self.nodes, self.weights, self.inputs, self.values, self.feeds = [], {}, [], [], {}
        self.matrices, self.count = [], 0
        self.coarse, self.standard = False, True
        self.only_products = rng.random() < 0.15  # such a graph has a direct plan
        for _ in range(1 if self.only_products else rng.integers(1, 3)):
            self.new_input()

    def pick(self, items):
        return items[self.rng.integers(len(items))]

    def name(self):
        self.count += 1
        return f"v{self.count}"

    def array(self, element, shape, scale=1.0):
        steps = np.round(self.rng.standard_normal(shape) * 8) / 8
        return (steps * scale).astype(helper.tensor_dtype_to_np_dtype(element))

    def new_input(self):
        name, element = self.name(), self.pick([HALF, FULL])
        shape = (self.batch, *self.pick([(), (2,), (6,)]), self.pick(WIDTHS))
        declared = [self.pick(["batch", "batch", None, self.batch]), *shape[1:]]
        self.inputs.append(helper.make_tensor_value_info(name, element, declared))
        self.feeds[name] = self.array(element, shape)
        self.values.append(Value(name, element, shape, grid=True))

    def constant(self, array):
        name, array = self.name(), np.asarray(array)
        if self.rng.random() < 0.25:
            tensor = numpy_helper.from_array(array)
            self.nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            self.weights[name] = array
        return name

    def ints(self, *values):
        return self.constant(np.array(values, "int64"))

    def like(self, x, value):
        return self.constant(np.array(value, helper.tensor_dtype_to_np_dtype(x.type)))

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [self.name() for _ in range(outputs)]
        inputs = [getattr(value, "name", value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, inputs, names, f"n{names[0]}", **attributes))
        return names[0] if outputs == 1 else names

    def reduce(self, op_type, x, axes, **attributes):
        if self.opset >= (13 if op_type == "ReduceSum" else 18):
            return self.node(op_type, x, self.ints(*axes), **attributes)
        return self.node(op_type, x, axes=axes, **attributes)

    def matrix(self, element, rows, columns):
        """Stored, shared with an earlier node, or computed from constants."""
        known = [name for name, *kind in self.matrices if kind == [element, rows, columns]]
        if known and self.rng.random() < 0.6:
            return self.pick(known)

        def stored(*shape, of=element):
            return self.constant(self.array(of, shape, 2.0 ** -round(np.log2(shape[0]) / 2)))

        def dequantised():
            codes = self.constant(self.rng.integers(-9, 9, (rows, columns), dtype="int8"))
            scale = np.array(1 / 32, helper.tensor_dtype_to_np_dtype(element))
            return self.node("DequantizeLinear", codes, self.constant(scale))

        ways = [lambda: stored(rows, columns)] * 4 + [
            lambda: self.node("Transpose", stored(columns, rows)),
            lambda: self.node("Identity", stored(rows, columns)),
            lambda: self.node("Reshape", stored(rows * columns), self.ints(rows, -1)),
        ]
        if not self.only_products:
            ways += [
                lambda: self.node("MatMul", stored(rows, 8), stored(8, columns)),
                lambda: self.node("Add", stored(rows, columns), stored(rows, columns)),
                lambda: self.node(
                    "Cast", stored(rows, columns, of=HALF + FULL - element), to=element
                ),
                lambda: self.node("Expand", stored(rows, 1), self.ints(rows, columns)),
                lambda: self.node("Concat", *[stored(rows, columns // 2)] * 2, axis=1),
                *([dequantised] if element == FULL or self.opset >= 19 else []),
            ]
        self.matrices.append((self.pick(ways)(), element, rows, columns))
        return self.matrices[-1][0]

    def row(self, x, width=None):
        return self.constant(self.array(x.type, (width or x.shape[-1],)))

    def sibling(self, x):
        return self.pick([v for v in self.values if (v.type, v.shape) == (x.type, x.shape)])

    def product(self, x):
        width = self.pick(WIDTHS[2:] if self.only_products else WIDTHS)
        weights = self.matrix(x.type, x.shape[-1], width)
        if len(x.shape) == 2 and self.rng.random() < 0.4:
            y = self.node("Gemm", x, weights, self.row(x, width), alpha=0.5)
        else:
            scaling = None if self.only_products else self.pick(["before", "after", *[None] * 6])
            a = self.node("Mul", x, self.like(x, 0.75)) if scaling == "before" else x
            y = self.node("MatMul", a, weights)
            y = self.node("Div", y, self.like(x, 1.5)) if scaling == "after" else y
            if self.rng.random() < 0.6:
                residual = width == x.shape[-1] and self.rng.random() < 0.5
                added = self.sibling(x).name if residual else self.row(x, width)
                y = self.node("Add", *self.rng.permutation([y, added]))
        result = Value(y, x.type, (*x.shape[:-1], width))
        return self.gelu(result) if self.rng.random() < 0.4 else result

    def gelu(self, x):
        if self.rng.random() < 0.5:
            y = self.node("BiasGelu", x, self.row(x), domain=MICROSOFT)
        elif self.opset >= 20:
            y = self.node("Gelu", x)
        else:
            # float16 holds the root of two so roughly that a fusion would show.
            self.coarse |= x.type == HALF
            erf = self.node("Erf", self.node("Div", x, self.like(x, 2**0.5)))
            y = self.node("Mul", x, self.node("Add", erf, self.like(x, 1)))
            y = self.node("Mul", y, self.like(x, 0.5))
        return Value(y, x.type, x.shape)

    def microsoft(self, x):
        self.standard = False
        op_type = self.pick(["FastGelu", "Gelu", "QuickGelu", "SkipLayerNormalization"])
        others = [self.sibling(x), self.row(x), self.row(x)] if "Skip" in op_type else []
        extra = {"epsilon": 0.125} if others else {}
        return Value(self.node(op_type, x, *others, domain=MICROSOFT, **extra), x.type, x.shape)

    def elementwise(self, x):
        op_type = self.pick(["Relu", "Tanh", "Neg", "Abs", "Softmax", "Add", "Sub", "Max", "Sum"])
        binary = op_type in ("Add", "Sub", "Max", "Sum")
        others = [self.pick([self.sibling(x), self.row(x)])] if binary else []
        return Value(self.node(op_type, x, *others), x.type, x.shape)

    def overshoot(self, x):
        """Passes float16's largest number on the way, which a rounding in between would show."""
        large = self.node("Mul", self.node("Mul", x, self.like(x, 1024)), self.like(x, 1024))
        back = self.node("Div", self.node("Div", large, self.like(x, 1024)), self.like(x, 1024))
        return Value(back, x.type, x.shape)

    def no_op(self, x):
        ways = [
            lambda: self.node("Identity", x),
            lambda: self.node("Dropout", x),
            lambda: self.node("Cast", x, to=x.type),
            lambda: self.node("Mul", x, self.like(x, 1)),
            lambda: self.node("Expand", x, self.node("Shape", x)),
            lambda: self.node("Slice", x, self.ints(0), self.ints(2**62), self.ints(0)),
            lambda: self.node("Concat", x, axis=0),
        ]
        return Value(self.pick(ways)(), x.type, x.shape, x.grid)

    def cast(self, x):
        element = HALF + FULL - x.type
        self.coarse |= element == HALF and not x.grid
        return Value(self.node("Cast", x, to=element), element, x.shape, x.grid)

    def norm(self, x):
        if self.opset >= 17 and self.rng.random() < 0.5:
            total, axis = self.node("Add", x, self.sibling(x)), self.pick([-1, 1])
            y = self.node("LayerNormalization", total, self.row(x), axis=axis, epsilon=0.125)
            return Value(y, x.type, x.shape)
        centred = self.node("Sub", x, self.reduce("ReduceMean", x, [-1]))
        variance = self.reduce("ReduceMean", self.node("Pow", centred, self.like(x, 2)), [-1])
        root = self.node("Sqrt", self.node("Add", variance, self.like(x, 0.125)))
        y = self.node("Mul", self.node("Div", centred, root), self.row(x))
        return Value(self.node("Add", y, self.row(x)), x.type, x.shape)

    def views(self, x):
        """Splits the last axis, shuffles the axes, and makes a matrix or a batch of them again."""
        *outer, width = x.shape
        shape = [*outer, 2, width // 2]
        sizes = self.node("Shape", x)
        batch = self.node("Unsqueeze", self.node("Gather", sizes, self.constant(0)), self.ints(0))
        first = self.pick([batch, self.ints(0), self.ints(-1)])
        y = self.node("Reshape", x, self.node("Concat", first, self.ints(*shape[1:]), axis=0))
        for _ in range(self.rng.integers(3)):
            order = [0, *(1 + self.rng.permutation(len(shape) - 1)).tolist()]
            y, shape = self.node("Transpose", y, perm=order), [shape[axis] for axis in order]
            if self.rng.random() < 0.3:
                y = self.node("Squeeze", self.node("Unsqueeze", y, self.ints(1)), self.ints(1))
        y = self.node("Reshape", y, self.node("Concat", batch, self.ints(*x.shape[1:]), axis=0))
        return Value(y, x.type, x.shape, x.grid)

    def scale_by_size(self, x):
        size = self.node("Gather", self.node("Shape", x), self.constant(self.pick([0, -1])))
        root = self.node("Sqrt", self.node("Cast", size, to=x.type))
        return Value(self.node("Div", x, root), x.type, x.shape)

    def distances(self, x):
        if len(x.shape) != 2:
            return x
        points = self.constant(self.array(x.type, (8, x.shape[1])))
        gaps = self.node("Sub", self.node("Unsqueeze", x, self.ints(1)), points)
        squares = self.reduce("ReduceSum", self.node("Mul", gaps, gaps), [-1], keepdims=0)
        y = self.node("Mul", squares, self.like(x, 1 / 64))
        return Value(y, x.type, (x.shape[0], 8))

    def quantised(self, x):
        if x.type != FULL:
            return x
        self.coarse |= not x.grid
        if self.rng.random() < 0.5:
            scale, zero = self.like(x, 1 / 32), self.constant(np.uint8(128))
            codes = self.node("QuantizeLinear", x, scale, zero)
            return Value(self.node("DequantizeLinear", codes, scale, zero), FULL, x.shape, True)
        codes, scale, zero = self.node("DynamicQuantizeLinear", x, outputs=3)
        weights = self.constant(self.rng.integers(-9, 9, (x.shape[-1], 8), dtype="int8"))
        sums = self.node("Cast", self.node("MatMulInteger", codes, weights, zero), to=FULL)
        y = self.node("Mul", sums, self.node("Mul", scale, self.like(x, 1 / 32)))
        return Value(y, FULL, (*x.shape[:-1], 8))

    def sample(self):
        steps = [self.product] * 4
        if not self.only_products:
            steps += [self.gelu, self.microsoft, self.elementwise, self.elementwise, self.no_op]
            steps += [self.overshoot, self.cast, self.norm, self.views, self.scale_by_size]
            steps += [self.distances, self.quantised]
        for _ in range(self.rng.integers(1, 4 if self.only_products else 9)):
            source = self.values[-1] if self.rng.random() < 0.7 else self.pick(self.values)
            if (result := self.pick(steps)(source)) is not source:
                self.values.append(result)
        read = {name for node in self.nodes for name in node.input}
        results = [v for v in self.values if v.name not in read or self.rng.random() < 0.1]
        outputs = [helper.make_tensor_value_info(v.name, v.type, None) for v in results]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        imports = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        graph = helper.make_graph(self.nodes, "random", self.inputs, outputs, weights)
        model = helper.make_model(graph, opset_imports=imports, ir_version=10)
        twin = in_float32(model, {v.name: v.type for v in self.values})
        if self.rng.random() < 0.6:  # as if the batch had been 1 when the shapes were inferred
            for v in self.values[len(self.inputs) :]:
                stale = helper.make_tensor_value_info(v.name, v.type, (1, *v.shape[1:]))
                if v in results:
                    model.graph.output[results.index(v)].CopyFrom(stale)
                elif self.rng.random() < 0.8:
                    model.graph.value_info.append(stale)
        return Sample(model, twin, self.feeds, self.coarse, self.standard)


def in_float32(model, types):
    twin = onnx.ModelProto.FromString(model.SerializeToString())
    graph, nodes = twin.graph, []
    for info in (*graph.input, *graph.output):
        info.type.tensor_type.elem_type = FULL
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == HALF:
            wide = numpy_helper.to_array(tensor).astype("float32")
            tensor.CopyFrom(numpy_helper.from_array(wide, tensor.name))
    for node in graph.node:
        nodes.append(node)
        if node.op_type == "Cast" and node.attribute[0].i == HALF:
            result = node.output[0]
            if types.get(node.input[0]) == HALF:
                node.attribute[0].i = FULL
            else:
                node.output[0] += "_rounded"
                nodes.append(helper.make_node("Cast", node.output, [result], to=FULL))
    copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    graph.ClearField("node")
    graph.node.extend(copies)
    return twin


def sample(seed):
    return Maker(seed).sample()
