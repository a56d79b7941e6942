"""Random graphs around the patterns give the same answers fused as unfused."""

import numpy as np
import pytest
from support.fusion import PLACES, Snippet, checked_fuse, floats, ints

GRAPHS_PER_SEED = 25


class RandomGraph:
    """Each block takes a matrix and returns one. Now and then it strays from its pattern."""

    def __init__(self, rng):
        self.rng, self.nodes, self.feeds, self.constants = rng, [], {}, {}
        self.computed = []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def mostly(self, usual, *rare):
        return usual if self.rng.random() < 0.9 else self.pick(*rare)

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype("float32")

    def op(self, op_type, *inputs):
        if op_type in ("Add", "Mul"):
            inputs = self.pick(inputs, inputs[::-1])
        name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {op_type}({', '.join(inputs)})")
        self.computed.append(name)
        return name

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants[name] = array
        if array.dtype.kind == "f" and self.rng.random() < 0.04:
            self.feeds[name] = np.asarray(array + np.float32(1))
        if self.rng.random() < 0.1:
            name = self.op("Identity", name)
            self.computed.pop()
        return name

    def number(self, usual, wrong):
        shape = self.pick((), (1,), (1, 1))
        return self.constant(floats(self.mostly(usual, wrong)).reshape(shape))

    def gelu(self, x, rows, width):
        z = self.op(
            "Add",
            x,
            self.constant(self.normal(*self.mostly((width,), (), (1,), (1, width), (rows, width)))),
        )
        if self.rng.random() < 0.2:
            return self.op(self.mostly("Gelu", 'Gelu <approximate = "tanh">'), z), width
        erf = self.op("Erf", self.op("Div", z, self.number(2**0.5, 1.3)))
        factors = [z, self.op("Add", erf, self.number(1, 1.1)), self.number(0.5, 0.45)]
        self.rng.shuffle(factors)
        return self.op("Mul", self.op("Mul", *factors[:2]), factors[2]), width

    def product(self, x, rows, width):
        columns = self.pick(1, 3, 17)
        weights = self.constant(self.normal(width, columns) / width)
        return self.op(self.pick("MatMul", "Gemm"), x, weights), columns

    def tail(self, distances):
        root = self.pick(None, "Sqrt", "Pow")
        if root == "Pow":
            return self.op("Pow", distances, self.number(0.5, 0.45))
        return self.op(root, distances) if root else distances

    def broadcast(self, x, rows, width):
        count, features = self.pick(1, 4, 9), self.mostly(width, 1)
        operands = [
            self.op("Unsqueeze", x, self.constant(ints(self.pick(1, -2)))),
            self.op(
                "Unsqueeze",
                self.constant(self.normal(count, features)),
                self.constant(ints(self.pick(0, -3))),
            ),
        ]
        self.rng.shuffle(operands)
        d = self.op("Sub", *operands)
        reduction, terms = self.pick(
            ("ReduceSum", lambda: self.op("Mul", d, d)),
            ("ReduceSum", lambda: self.op("Pow", d, self.number(2, 4))),
            ("ReduceSum", lambda: self.op("Abs", d)),
            ("ReduceSumSquare", lambda: d),
            ("ReduceL2", lambda: d),
        )
        axis = self.mostly(self.pick(2, -1), 1)
        total = self.op(f"{reduction} <keepdims = 0>", terms(), self.constant(ints(axis)))
        return self.tail(total), width if axis == 1 else count

    def scan(self, x, rows, width):
        count, n = self.pick(1, 4, 9), len(self.nodes)
        points, axes = self.constant(self.normal(count, width)), self.constant(ints(1))
        self.nodes.append(
            f"""state{n}, out{n} = Scan <num_scan_inputs = 1,
                scan_input_directions = [{self.mostly(0, 1)}], body = step
                (float[?, ?] q{n}, float[?] r{n}) => (float[?, ?] next{n}, float[?] s{n}) {{
                    next{n} = {self.mostly("Identity", "Neg")}(q{n}) d{n} = Sub(q{n}, r{n})
                    s{n} = {self.pick("ReduceSumSquare", "ReduceL1")} <keepdims = 0> (d{n}, {axes})
                }}> ({x}, {points})"""
        )
        return self.tail(self.op("Transpose", f"out{n}")), count

    def kmeans(self, x, rows, width):
        centres = self.normal(5, width) + 3
        norms = np.square(centres).sum(axis=1) + floats(self.mostly(0, 1))
        own = self.op("ReduceSumSquare", x, self.constant(ints(1)))
        zeros = self.op("Mul", own, self.number(0, 1))
        dots = self.op("Gemm <alpha = -2.0, transB = 1>", x, self.constant(centres), zeros)
        return self.op("Add", self.op("Add", own, dots), self.constant(norms)), 5

    def snippet(self):
        rows, width = self.pick(1, 2, 6), self.pick(1, 3, 8, 19)
        x, self.feeds["x"] = "x", self.normal(rows, width)
        declared = {"x": f"{self.pick(rows, 'M')}, {self.mostly(width, 'N', '?')}"}
        for _ in range(self.pick(1, 2, 3)):
            block = self.pick(self.gelu, self.product, self.broadcast, self.scan, self.kmeans)
            x, width = block(x, rows, width)
            if self.rng.random() < 0.3:
                x = self.op("Softsign", x)
        returned = {x, self.mostly(x, *self.computed)}
        read = self.op("Neg", self.mostly(x, *self.computed))
        outputs = dict.fromkeys(sorted({*returned, read}), "float32")
        return Snippet(" ".join(self.nodes), self.feeds, self.constants, outputs, declared)


@pytest.mark.parametrize("seed", range(6))
def test_fused_equals_unfused(seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for _ in range(GRAPHS_PER_SEED):
        fused = checked_fuse(RandomGraph(rng).snippet(), PLACES[seed % len(PLACES)])
        outcomes |= {row.fused for row in fused.report}
    assert outcomes == {True, False}
