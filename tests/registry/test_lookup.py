import onnx
import pytest

import opwright as ow


def test_standard_schemas_follow_the_opset():
    old, new = ow.schema("ReduceSum", opset=12), ow.schema("ReduceSum", "ai.onnx", 13)
    assert (old.since, old.signature) == (11, "(data, axes=, keepdims=) -> reduced")
    assert [(p.name, p.type, p.optional) for p in new.inputs] == [
        ("data", "T", False),
        ("axes", "int64", True),
    ]
    assert {"float32", "float64", "bfloat16"} <= set(new.type_constraints["T"])
    assert {a.name: (a.type, a.default) for a in new.attributes}["keepdims"] == ("int", 1)


def test_every_schema_of_onnx_converts():
    for found in onnx.defs.get_all_schemas_with_history():
        schema = ow.schema(found.name, found.domain, found.since_version)
        assert (schema.since, len(schema.inputs)) == (found.since_version, len(found.inputs))


def test_custom_schemas_stay_out_of_onnx():
    schema = ow.schema("CDist", "com.microsoft", opset=1)
    assert schema.attributes[0].default == "sqeuclidean"
    assert "'euclidean'" in repr(schema) and "float64" in schema._repr_html_()
    assert not onnx.defs.has("CDist", "com.microsoft")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("CDist",), "pass domain='com.microsoft'"),
        (("Matmul",), "did you mean 'MatMul'"),
        (("Gelu", "", 19), "from opset 20"),
        (("CDist", "com.microsoft", 0), "from opset 1"),
    ],
)
def test_what_is_not_there(arguments, message):
    with pytest.raises(ValueError, match=message):
        ow.schema(*arguments)
