"""Puts a few nodes in a model, and holds its fused forms to the unfused answer."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from onnx import numpy_helper

import opwright as ow
from support.models import parse, stock_session

PLACES = ("graph", "subgraph", "function")


def random(*shape, dtype="float32"):
    return (3 * np.random.default_rng(shape).standard_normal(shape)).astype(dtype)


def ints(*values):
    return np.array(values, "int64")


def floats(values, dtype="float32"):
    return np.array(values, dtype)


def _type_text(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.TensorProto.DataType.Name(code).lower()


@dataclass(frozen=True)
class Snippet:
    nodes: str
    feeds: dict
    constants: dict = field(default_factory=dict)
    """One that is also among the feeds becomes a default that the feed overrides."""
    outputs: dict = field(default_factory=lambda: {"y": "float32"})
    declared: dict = field(default_factory=dict)
    """Shapes as text, for feeds whose declaration is looser than the array."""
    opset: int = 20

    def but(self, *edits, feeds=(), constants=(), **changes):
        """A copy with each (old, new) pair replaced in its nodes, and further values."""
        nodes = self.nodes
        for old, new in edits:
            assert old in nodes
            nodes = nodes.replace(old, new)
        return replace(
            self,
            nodes=nodes,
            feeds=self.feeds | dict(feeds),
            constants=self.constants | dict(constants),
            **changes,
        )

    def as_type(self, dtype):
        def cast(arrays):
            return {n: a.astype(dtype) if a.dtype.kind == "f" else a for n, a in arrays.items()}

        outputs = {n: dtype if t == "float32" else t for n, t in self.outputs.items()}
        return self.but(feeds=cast(self.feeds), constants=cast(self.constants), outputs=outputs)

    def model(self, place="graph"):
        inputs = ", ".join(
            f"{_type_text(a.dtype)}[{self.declared.get(n, ','.join(map(str, a.shape)))}] {n}"
            if a.ndim
            else f"{_type_text(a.dtype)} {n}"
            for n, a in self.feeds.items()
        )

        def typed(prefix):
            return ", ".join(f"{_type_text(t)}[] {prefix}{n}" for n, t in self.outputs.items())

        nodes, functions = self.nodes, ""
        prefix = "" if place == "graph" else "outer_"
        results = ", ".join(prefix + name for name in self.outputs)
        if place == "subgraph":
            branch = f"branch () => ({typed('')}) {{ {nodes} }}"
            nodes = f"{results} = If <then_branch = {branch}, else_branch = {branch}> (yes)"
            # A default and not a constant, or ONNX Runtime would inline the branch.
            inputs += ", bool yes = {1}"
        elif place == "function":
            arguments = ", ".join(self.feeds | self.constants)
            functions = (
                f'<domain: "local", opset_import: ["" : {self.opset}, "com.microsoft" : 1]> '
                f"F ({arguments}) => ({', '.join(self.outputs)}) {{ {nodes} }}"
            )
            nodes = f"{results} = local.F({arguments})"
        model = parse(f"g ({inputs}) => ({typed(prefix)}) {{ {nodes} }}", self.opset, functions)
        model.graph.initializer.extend(
            numpy_helper.from_array(array, name) for name, array in self.constants.items()
        )
        return model


def operators(model):
    """In subgraphs too, and without the constants."""

    def walk(graph):
        for node in graph.node:
            yield node.op_type
            for attribute in node.attribute:
                yield from walk(attribute.g)

    return [op_type for op_type in walk(model.graph) if op_type != "Constant"]


def assert_close(results, expected):
    assert len(results) == len(expected)
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        share = {2: 2e-3, 4: 1e-5, 8: 1e-12}[want.itemsize]
        largest = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got.astype("float64"), want, rtol=0, atol=share * largest)


def checked_fuse(snippet, place="graph"):
    """ow.fuse's result, once it and a Session have given what unoptimised ONNX Runtime gives."""
    model = snippet.model(place)
    before = model.SerializeToString()
    expected = stock_session(model, optimise=False).run(None, snippet.feeds)
    fused = ow.fuse(model)
    assert model.SerializeToString() == before
    assert list(fused.model.graph.input) == list(model.graph.input)
    assert list(fused.model.graph.output) == list(model.graph.output)
    for each in (model, fused.model):
        assert_close(ow.Session(each, threads=1).run(None, snippet.feeds), expected)
    return fused


def assert_fuses(snippet, op_type, place="graph"):
    fused = checked_fuse(snippet, place)
    assert op_type in operators(fused.model)
    assert {row.fused for row in fused.report} == {True}
    return fused


def assert_refused(snippet, reason, place="graph"):
    """Nothing fuses, and one near miss says why. Both branches of a subgraph hold the snippet."""
    rows = list(checked_fuse(snippet, place).report)
    assert len(rows) == (2 if place == "subgraph" else 1), rows
    for row in rows:
        assert not row.fused
        assert reason in row.reason, row
