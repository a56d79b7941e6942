import onnx
import pytest
from support.models import parse

import opwright as ow


def distances(a="float[m, 8]", b="float[k, 8]", node="com.microsoft.CDist(a, b)", y="float[]"):
    return parse(f"g ({a} a, {b} b) => ({y} y) {{ [pairs] y = {node} }}")


def test_symbols_pass_through_custom_and_standard_nodes():
    model = parse(
        """g (float[m, 8] a, float[k, 8] b, float[k] bias) => (float[] y) {
            d = com.microsoft.CDist(a, b)
            h = com.microsoft.BiasGelu(d, bias)
            t = Transpose(h)
            e = com.microsoft.CDist(t, t)
            y = MatMul(e, b)
        }"""
    )
    inferred = ow.infer_shapes(model)
    onnx.checker.check_model(inferred, full_check=True)
    found = {
        info.name: [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]
        for info in (*inferred.graph.value_info, *inferred.graph.output)
    }
    assert found == {"d": [*"mk"], "h": [*"mk"], "t": [*"km"], "e": [*"kk"], "y": ["k", 8]}
    assert not inferred.metadata_props and not model.graph.value_info
    assert ow.shape_table(model).where(value="y")[0].dims == ("k", 8)


def test_unequal_symbols_become_a_constraint():
    model = distances("float[m, p]", "float[k, q]")
    [entry] = ow.infer_shapes(ow.infer_shapes(model)).metadata_props
    assert (entry.key, entry.value) == ("opwright.shape_constraints", "p == q (node 'pairs')")
    assert ow.shape_table(model).notes == ("Constraint: p == q (node 'pairs')",)


@pytest.mark.parametrize("load", [ow.infer_shapes, ow.Session])
@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (distances(b="float[k, 7]"), ValueError, "8 and 7"),
        (distances(b="float[8]"), ValueError, "rank 2"),
        (distances(b="double[k, 8]"), TypeError, "B is float64 but A is float32"),
        (distances("int32[m, 8]", "int32[k, 8]"), TypeError, "int32, but must be float32 or"),
        (distances(node="com.microsoft.CDist(a)"), ValueError, "B is missing"),
        (distances(node="com.microsoft.CDist(a, b, b)"), ValueError, "3 inputs"),
        (distances(node='com.microsoft.CDist<metric = "l2">(a, b)'), ValueError, "metric 'l2'"),
        (distances(node="com.microsoft.CDist<metric = 2>(a, b)"), TypeError, "type string"),
        (distances(node="com.microsoft.CDist<q = 2>(a, b)"), ValueError, "attribute 'q'"),
        (distances(b="float[1]", node="com.microsoft.BiasGelu(a, b)"), ValueError, "8 and 1"),
    ],
)
def test_a_bad_custom_node_is_named(load, model, error, message):
    with pytest.raises(error, match=f"node 'pairs'.*{message}"):
        load(model)


def test_a_mismatch_downstream_is_named():
    model = parse(
        """g (float[m, 8] a, float[5, 8] b, float[4] c) => (float[] y) {
            d = com.microsoft.CDist(a, b)
            [offset] y = Add(d, c)
        }"""
    )
    with pytest.raises(ValueError, match=r"Add node 'offset'.*\[m, 5\], \[4\]"):
        ow.infer_shapes(model)


def test_a_wrong_declaration_is_named():
    with pytest.raises(ValueError, match=r"'pairs'.*declared \[m, 4\], but is \[m, 5\]"):
        ow.infer_shapes(distances(b="float[5, 8]", y="float[m, 4]"))
