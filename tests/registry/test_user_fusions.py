"""Patterns with several results, alternatives, and captured attributes and constants."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnxscript.rewriter.pattern import OrValue
from support.gradients import assert_matches_differences
from support.models import parse

import opwright as ow

X = np.array([[-1.0, 0.5, 2.0], [0.25, -3.0, 1.0]])


def model_of(body, outputs="double[2, 3] y"):
    return parse(f"g (double[2, 3] x) => ({outputs}) {{ {body} }}")


def number(name, value):
    return f"{name} = Constant <value = double {{{value}}}> ()"


def fused(model):
    """The fused model's own nodes, once a Session has given the original's answers."""
    expected = ReferenceEvaluator(model).run(None, {"x": X})
    for got, truth in zip(ow.Session(model).run(None, {"x": X}), expected, strict=True):
        np.testing.assert_allclose(got, truth, rtol=1e-6)
    return [node for node in ow.fuse(model).model.graph.node if node.domain == "local"]


def reasons(model):
    return repr(ow.fuse(model).report)


@pytest.mark.parametrize(
    "body",
    [
        "s = Sin(x) t = Neg(s) c = Cos(x) y = Add(t, c)",
        "c = Cos(x) t = Neg(c) s = Sin(x) y = Add(t, s)",
        "n = Neg(x) d = Cos(n) s = Sin(x) t = Mul(s, d) c = Cos(x) y = Add(t, c)",
    ],
)
def test_results_that_end_in_different_nodes(body):
    with ow.register_operator(
        "SinCos",
        "local",
        schema={"inputs": ["X"], "outputs": ["S", "C"]},
        kernel=lambda x: (np.sin(x), np.cos(x)),
        fusions={"sin_cos": lambda op, x: (op.Sin(x), op.Cos(x))},
    ):
        assert [list(node.output) for node in fused(model_of(body))] == [["s", "c"]]
        assert not fused(model_of("s = Sin(x) y = Cos(s)"))


def scaled(patterns, **attribute):
    return ow.register_operator(
        "Scaled",
        "local",
        schema={"inputs": ["X"], "outputs": ["Y"], "attributes": {"beta": attribute or 1.0}},
        kernel=lambda x, beta: np.tanh(beta * x) / beta,
        decomposition=lambda g, x, beta: g.Div(g.Tanh(g.Mul(x, beta)), beta),
        fusions={"scaled": patterns},
    )


def with_beta(op, x, *, beta):
    return op.Div(op.Tanh(op.Mul(x, beta)), beta)


def scaled_model(first, second, operands="x, a"):
    return model_of(
        f"{number('a', first)} {number('b', second)} m = Mul({operands}) t = Tanh(m) y = Div(t, b)"
    )


def test_a_constant_becomes_an_attribute():
    with scaled(with_beta, type="float"):
        [node] = fused(scaled_model(2.5, 2.5, "a, x"))
        assert node.attribute[0].f == 2.5
        assert not fused(scaled_model(2.5, 2.0))
        assert "both 2.0 and 2.5" in reasons(scaled_model(2.0, 2.5))
        assert not fused(scaled_model(0.1, 0.1))  # a float attribute has only 32 bits
        assert "cannot hold 0.1 exactly" in reasons(scaled_model(0.1, 0.1))
        assert not fused(model_of("m = Mul(x, x) t = Tanh(m) y = Div(t, x)"))


def test_a_list_of_patterns():
    with scaled([with_beta, lambda op, x: op.Div(op.Sinh(x), op.Cosh(x))]):
        assert len(fused(scaled_model(3.0, 3.0))) == 1
        [node] = fused(model_of("s = Sinh(x) c = Cosh(x) y = Div(s, c)"))
        assert not node.attribute


@pytest.mark.parametrize(("given", "axis"), [("<axis = 0>", 0), ("", -1)])
def test_an_attribute_is_captured_with_its_default(given, axis):
    with ow.register_operator(
        "Shares",
        "local",
        schema={"inputs": ["X"], "outputs": ["Y"], "attributes": {"along": 1}},
        kernel=lambda x, along: np.abs(x) / np.abs(x).sum(along, keepdims=True),
        fusions={"shares": lambda op, x, *, along: op.Softmax(op.Log(op.Abs(x)), axis=along)},
    ):
        [node] = fused(model_of(f"a = Abs(x) l = Log(a) y = Softmax {given} (l)"))
        assert node.attribute[0].i == axis


@pytest.mark.parametrize(
    ("square", "count"),
    [
        ("s = Mul(x, x)", 1),
        (f"{number('p', 2)} s = Pow(x, p)", 1),
        (f"{number('p', 3)} s = Pow(x, p)", 0),
    ],
)
def test_alternatives_inside_a_pattern(square, count):
    with ow.register_operator(
        "Bell",
        "local",
        schema={"inputs": ["X"], "outputs": ["Y"]},
        kernel=lambda x: np.exp(-x * x),
        fusions={"bell": lambda op, x: op.Exp(op.Neg(OrValue([op.Mul(x, x), op.Pow(x, 2.0)])))},
    ):
        assert len(fused(model_of(f"{square} n = Neg(s) y = Exp(n)"))) == count


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (lambda op, x, *, gamma: op.Mul(x, gamma), "captures 'gamma'"),
        ([with_beta, lambda op, x, y: op.Add(x, y)], "the same inputs"),
        (lambda op, x: (op.Sin(x), op.Cos(x)), "more results"),
        ([3], "must be a pattern"),
    ],
)
def test_a_bad_pattern_is_refused_at_once(patterns, message):
    with pytest.raises((TypeError, ValueError), match=message):
        scaled(patterns)


def test_an_operator_without_a_rule_is_differentiated_through_its_decomposition():
    with scaled(with_beta):
        g = ow.GraphBuilder()
        x = g.input("x", "float64", [2, 3])
        g.output(g.Mul(g.Scaled(g.Scaled(x, beta=0.5), beta=2), x), "y")
        assert_matches_differences(g.model(), {"x": X})
