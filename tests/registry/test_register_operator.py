import numpy as np
import onnx
import pytest
from support.contracts import normal
from support.gradients import assert_matches_differences
from support.models import kernels_run, parse, stock_session

import opwright as ow

SCHEMA = {"inputs": ["X"], "outputs": ["Y"], "attributes": {"beta": 1.0}}
SPELLED_OUT = "g (double[n] x) => (double[n] y) { e = Exp(x) s = Add(one, e) y = Log(s) }"
X = np.array([-1.0, 0.5, 2.0])


def register(**changes):
    parts = {
        "schema": SCHEMA,
        "shape_rule": lambda context: context.shape(0),
        "kernel": lambda x, beta: np.logaddexp(0, beta * x) / beta,
        "gradient": lambda g, dy, x, beta: g.Mul(dy, g.Sigmoid(g.Mul(x, beta))),
        "decomposition": lambda g, x, beta: g.Div(g.Log(g.Add(g.Exp(g.Mul(x, beta)), 1)), beta),
        "fusions": {"soft": lambda op, x: op.Log(op.Add(op.Exp(x), 1.0))},
    }
    return ow.register_operator("Soft", "local", **{**parts, **changes})


def larger_model():
    g = ow.GraphBuilder()
    g.output(g.Mul(g.Soft(g.Neg(g.input("x", "float64", ["n"])), beta=2), 3), "y")
    return g.model()


def test_builds_runs_expands_differentiates_and_is_listed():
    with register(memory=lambda context: 8 * context.shape(0)[0]):
        model, expected = larger_model(), 1.5 * np.log1p(np.exp(-2 * X))
        with kernels_run() as calls:
            np.testing.assert_allclose(ow.Session(model).run(None, {"x": X})[0], expected)
        assert calls == {"soft.f64.numpy": 1}
        np.testing.assert_allclose(stock_session(ow.expand(model)).run(None, {"x": X})[0], expected)
        assert_matches_differences(model, {"x": X})
        assert ow.peak_memory(model, {"n": 5}).where(op_type="Soft")[0].scratch_bytes == 40
        [row] = ow.operators().where(domain="local")
        assert (row.kernels, row.fusions, row.gradient) == (("numpy",), ("soft",), True)
    assert not ow.operators().where(domain="local")


def test_registering_again_replaces_it_for_new_sessions():
    with register():
        before = ow.Session(larger_model())
        register(kernel=lambda x, beta: x)
        assert len(ow.operators().where(domain="local")) == 1
        np.testing.assert_array_equal(ow.Session(larger_model()).run(None, {"x": X}), [-3 * X])
        assert (before.run(None, {"x": X})[0] > 0).all()


def test_fusions_are_guarded():
    def report(graph, one):
        return [(r.fused, r.reason) for r in ow.fuse(parse(graph, one=one)).report]

    with register():
        model = parse(SPELLED_OUT, one=np.array(1.0))
        assert [node.op_type for node in ow.fuse(model).model.graph.node] == ["Soft"]
        assert ow.Session(model).run(None, {"x": np.array([1000.0])}) == [[1000]]
        as_node = SPELLED_OUT.replace("e = Exp", "one = Constant<value = double {1}>() e = Exp")
        assert ow.fuse(parse(as_node)).report[0].fused
        assert report(SPELLED_OUT, np.array([1.0]))[0][0]
        assert report(SPELLED_OUT, np.array(1.000001)) == [
            (False, "'one' is 1.000001, where the pattern has 1")
        ]
        fed = SPELLED_OUT.replace("x) =>", "x, double one) =>")
        [(fused, reason)] = report(fed, np.array(1.0))
        assert not fused and "a feed can set it" in reason
        [(fused, reason)] = report(SPELLED_OUT.replace("double", "float16"), np.array(1, "float16"))
        assert not fused and "float16" in reason
    with register(fusions={"soft": lambda op, x: op.Squeeze(op.Unsqueeze(x * 2, [0]), [0])}):
        wrapped = """g (double[n] x) => (double[n] y) {
            d = Mul(one, x) u = Unsqueeze(d, a) y = Squeeze(u, a)
        }"""
        for axis in (0, 1):
            [row] = ow.fuse(parse(wrapped, one=np.array(2.0), a=np.array([axis]))).report
            assert row.fused == (axis == 0)
    picky = {"pattern": lambda op, x: op.Exp(x), "check": lambda x: f"{x.name} is too short"}
    with register(fusions={"soft": picky}):
        assert report(SPELLED_OUT, np.array(1.0)) == [(False, "x is too short")]


def test_several_outputs_an_optional_input_and_a_required_attribute():
    with ow.register_operator(
        "Both",
        "local",
        schema={
            "inputs": ["X", "Shift?"],
            "outputs": {"Scaled": "T", "Square": "T", "Count": "int64"},
            "types": "float64",
            "attributes": {"by": {"type": "int", "allowed": [2, 3]}},
        },
        shape_rule=lambda context: [context.shape(0), context.shape(0), ()],
        kernel=lambda x, shift=0, *, by: (by * x + shift, x * x, np.int64(x.size)),
        gradient=lambda g, dy, x, shift=None, *, by: [
            g.Add(g.Mul(dy[0], by), g.Mul(dy[1], g.Mul(x, 2))),
            shift and g.unbroadcast(dy[0], shift),
        ],
    ):
        for used in (0, 1):
            g = ow.GraphBuilder()
            x, shift = g.input("x", "float64", [3]), g.input("shift", "float64", [])
            outputs = g.Both(*(x, shift)[: 2 - used], by=3)
            assert (outputs[2].dtype.numpy(), outputs[2].shape) == (np.int64, [])
            g.output(outputs[used])
            assert_matches_differences(g.model(), {"x": X, "shift": np.array(0.5)})
        with pytest.raises(ValueError, match="'by' is required"):
            g.Both(x)


def test_a_standard_operator_can_be_given_a_rule():
    with ow.register_operator("Sin", gradient=lambda g, dy, x: g.Mul(dy, g.Cos(x))):
        model = parse("g (double[n] x) => (double[n] y) { y = Sin(x) }")
        assert_matches_differences(model, {"x": X})


def test_a_built_in_operator_is_replaced_only_on_purpose():
    model = parse("g (double[2, 2] a) => (double[2, 2] y) { y = com.microsoft.CDist(a, a) }")
    parts = {"schema": {"inputs": ["A", "B"], "outputs": ["C"]}, "kernel": np.add}
    [a] = normal("float64", (2, 2))
    with pytest.raises(ValueError, match=r"built in.*replace=True"):
        ow.register_operator("CDist", "com.microsoft", **parts)
    with ow.register_operator("CDist", "com.microsoft", replace=True, **parts):
        np.testing.assert_array_equal(ow.Session(model).run(None, {"a": a}), [2 * a])
    np.testing.assert_array_equal(ow.Session(model).run(None, {"a": a}), [ow.cdist(a, a)])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"schema": None}, ValueError, "needs a schema"),
        ({"schema": ["X"]}, TypeError, "must be a dict"),
        ({"schema": {"inputs": ["X"]}}, ValueError, "needs 'outputs'"),
        ({"schema": {**SCHEMA, "dtypes": []}}, ValueError, "unknown key 'dtypes'"),
        ({"schema": {**SCHEMA, "types": ["flaot"]}}, ValueError, "'flaot'"),
        ({"schema": {**SCHEMA, "inputs": {"X": "int64"}}}, ValueError, "output Y must have one"),
        ({"schema": {**SCHEMA, "attributes": {"k": None}}}, ValueError, "needs a default"),
        ({"kernel": 3}, TypeError, "kernel must be callable"),
        ({"fusions": lambda op, x: op.Exp(x)}, TypeError, "must map names to patterns"),
        ({"fusions": {"f": lambda op, a, b: op.Add(a, b)}}, ValueError, "2 inputs"),
        ({"typed_by": 1}, ValueError, "index of an input"),
    ],
)
def test_a_bad_registration_registers_nothing(changes, error, message):
    with pytest.raises(error, match=message):
        register(**changes)
    assert not ow.operators().where(domain="local")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"shape_rule": lambda context: [context.shape(0)]}, TypeError, "shape rule must return"),
        ({"gradient": lambda g, dy, x, beta: g.Unsqueeze(dy, [0])}, ValueError, "of shape"),
        ({"gradient": lambda g, dy, x, beta: 1.0}, TypeError, "values that g made"),
        ({"gradient": lambda g, dy, x, beta: None}, ValueError, "gives nothing"),
        ({"gradient": lambda g, dy, x, beta: g.Sigmiod(dy)}, ValueError, "did you mean 'Sigmoid'"),
        ({"gradient": lambda g, dy, x, beta: g.Mul(dy)}, ValueError, "input B is missing"),
        ({"gradient": None, "decomposition": None}, ValueError, "no gradient rule"),
    ],
)
def test_a_bad_rule_is_named(changes, error, message):
    with register(**changes), pytest.raises(error, match=f"Soft node.*{message}"):
        ow.gradient(larger_model(), "x")


def test_displays_are_escaped():
    schema = {"inputs": "<x>", "outputs": "Y", "description": "<script>"}
    with register(schema=schema, fusions={}) as registration:
        for shown in (registration, ow.operators()):
            assert "&lt;x&gt;" in shown._repr_html_()
            assert "<script>" not in shown._repr_html_()


def softmax_of_half(pattern):
    def kernel(x):
        powers = np.exp(x / 2)
        return powers / powers.sum(axis=-1, keepdims=True)

    schema = {"inputs": ["X"], "outputs": ["Y"]}
    return ow.register_operator(
        "Half", "local", schema=schema, kernel=kernel, fusions={"half": pattern}
    )


@pytest.mark.parametrize(
    ("opset", "attributes", "fuses"),
    [
        (20, "", True),
        (20, "<axis=-1>", True),
        (20, "<axis=2>", True),
        (20, "<axis=0>", False),
        (11, "", False),
    ],
)
def test_an_attribute_that_a_pattern_omits_means_its_default(opset, attributes, fuses):
    body = f"h = Mul(x, half) y = Softmax{attributes}(h)"
    model = parse(f"g (float[2, 3, 4] x) => (float[] y) {{ {body} }}", opset, half=np.float32(0.5))
    feeds = {"x": np.arange(24, dtype="float32").reshape(2, 3, 4) ** 0.5}
    with softmax_of_half(lambda op, x: op.Softmax(op.Mul(x, 0.5))):
        [row] = ow.fuse(model).report
        result = ow.Session(model).run(None, feeds)
    assert row.fused == fuses and (fuses or "axis" in row.reason)
    np.testing.assert_allclose(result, stock_session(model).run(None, feeds), rtol=1e-6)


def exp_and_sum(op, x, z):
    e = op.Exp(x)
    return op.Add(e, z), e


@pytest.mark.parametrize(("added", "fuses"), [("x", True), ("r", False)])
def test_a_result_that_is_read_before_the_last_matched_node(added, fuses):
    model = parse(
        f"""g (float[2] x) => (float[2] y) {{
            e = Exp(x) n = Neg(e) r = Abs(n) s = Add(e, {added}) y = Mul(s, r)
        }}"""
    )
    feeds = {"x": np.float32([1, 2])}
    with ow.register_operator(
        "Both",
        "local",
        schema={"inputs": ["X", "Z"], "outputs": ["S", "E"]},
        kernel=lambda x, z: (np.exp(x) + z, np.exp(x)),
        fusions={"both": exp_and_sum},
    ):
        fused = ow.fuse(model)
        onnx.checker.check_model(fused.model)
        assert [row.fused for row in fused.report] == [fuses]
        result = ow.Session(model).run(None, feeds)
    np.testing.assert_allclose(result, stock_session(model).run(None, feeds), rtol=1e-6)


def test_the_builder_prefers_ones_own_operator_to_a_standard_one_of_a_later_opset():
    with ow.register_operator(
        "RMSNormalization", "local", schema={"inputs": ["X"], "outputs": ["Y"]}, kernel=np.negative
    ):
        g = ow.GraphBuilder(21)
        g.output(g.RMSNormalization(g.input("x", "float32", [1])), "y")
        assert ow.Session(g.model()).run(None, {"x": [2]}) == [[-2]]
        later = ow.GraphBuilder(23)
        x = later.input("x", "float32", [1])
        assert later.RMSNormalization(x, x).producer().domain == ""
