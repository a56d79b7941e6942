"""If one of these fails, a dependency has changed a private member that rewrite/private.py uses."""

import re
from pathlib import Path

import numpy as np
import onnx_ir as ir
from support.models import parse, stock_session

import opwright as ow
from opwright.rewrite import private


def two_readers():
    x = ir.Value(name="x")
    nodes = [ir.node("Neg", [x]), ir.node("Add", [x, x])]
    return x, ir.Graph([x], nodes[1].outputs, nodes=nodes)


def test_onnx_ir_still_keeps_a_values_readers_in_uses():
    x, _ = two_readers()
    assert list(private.readers(x)) == list(x.uses())


def test_onnx_ir_still_keeps_a_graphs_nodes_in_nodes():
    _, graph = two_readers()
    first, second = graph
    private.unlink(first)
    assert (list(graph), first.graph) == ([second], None)


def test_onnxscript_still_keeps_a_patterns_graph_in_target_pattern():
    graph = private.graph_pattern(lambda op, x, y: op.Add(op.Neg(x), y))
    assert [node.op_type for node in graph.output_nodes] == ["Add"]
    assert len(graph.commute()) == 2


def test_onnxruntime_still_keeps_the_model_in_model_bytes():
    session = stock_session(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))
    private.forget_model_bytes(session)
    assert not any(isinstance(member, bytes) for member in vars(session).values())


def test_onnxruntime_still_keeps_the_native_session_in_sess():
    session = stock_session(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }"))
    run = private.bare_run(session)
    assert run.__self__ is not session
    assert run(["y"], {"x": np.float32([2])}, None) == [-2]


def test_no_other_module_reaches_into_them():
    package = Path(ow.__file__).parent
    used = re.compile(
        r"(?<!self)\._(uses|nodes|target_pattern|model_bytes|sess)\b|onnx(_ir|script)\S*\._"
    )
    reaching = [path.name for path in package.rglob("*.py") if used.search(path.read_text())]
    assert reaching == ["private.py"]
