"""Models as they come."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.contracts import assert_meets_contract, normal
from support.models import ONNX_TYPES, kernels_run, parse, stock_session

import opwright as ow
from opwright.graph.source import MOST_NESTING

A, B = (x + 1000 for x in normal("float32", (4, 8), (300, 8)))
DIRECT = "g (float[m, 8] a) => (float[m, k] y) { y = com.microsoft.CDist(a, b) }"
HOSTED = (
    "g (float[m, 8] a) => (float[m, k] y) { n = Neg(a) c = Neg(n) y = com.microsoft.CDist(c, b) }"
)


def assert_right_on_our_kernel(model, **feeds):
    with kernels_run() as calls:
        result = ow.Session(model).run(None, {"a": A, **feeds})[0]
    assert_meets_contract("CDist", result, A, B)
    assert any(name.startswith("cdist.f32") for name in calls)


def save_external(folder, graph=DIRECT):
    folder.mkdir(exist_ok=True)
    path = folder / "modèle un.onnx"
    onnx.save(
        parse(graph, b=B),
        path,
        save_as_external_data=True,
        location="poids é.bin",
        size_threshold=0,
    )
    return path


@pytest.mark.parametrize("graph", [DIRECT, HOSTED])
def test_external_data_and_accented_paths(tmp_path, graph, monkeypatch):
    path = save_external(tmp_path / "dossier à part", graph)
    monkeypatch.chdir(tmp_path)
    for model in (path, str(path), path.relative_to(tmp_path), ow.optimize(path)):
        assert_right_on_our_kernel(model)


def test_external_data_in_a_hub_cache(tmp_path):
    """A hub's cache links both files into one folder of blobs."""
    path = save_external(tmp_path / "snapshot", HOSTED)
    (tmp_path / "blobs").mkdir()
    for index, file in enumerate(list(path.parent.iterdir())):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(index)))
    assert_right_on_our_kernel(path)
    assert_right_on_our_kernel(ow.optimize(path))


@pytest.mark.parametrize("escape", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(tmp_path, escape):
    path = save_external(tmp_path / "model")
    outside = (path.parent / "poids é.bin").rename(tmp_path / "outside.bin")
    (path.parent / "link.bin").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    entry = next(e for e in model.graph.initializer[0].external_data if e.key == "location")
    entry.value = {"relative": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[
        escape
    ]
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ValueError, match="outside its folder"):
        ow.Session(path)


def test_missing_or_short_external_data(tmp_path):
    path = save_external(tmp_path)
    with pytest.raises(ValueError, match="pass the model's path"):
        ow.Session(path.read_bytes())
    (tmp_path / "poids é.bin").write_bytes(b"\0" * 100)
    with pytest.raises(ValueError, match=r"poids é\.bin.*truncated"):
        ow.Session(path)
    (tmp_path / "poids é.bin").unlink()
    with pytest.raises(ValueError, match=r"poids é\.bin.*missing; copy"):
        ow.Session(path)


@pytest.mark.parametrize("function", [ow.Session, ow.optimize, ow.fuse])
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (parse(DIRECT, b=B).SerializeToString()[:-900], "truncated"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
    ],
    ids=["empty", "truncated", "html", "lfs"],
)
def test_files_that_are_not_models(tmp_path, function, contents, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=f"model.onnx.*{message}"):
        function(path)


def test_weights_that_do_not_fill_their_shape():
    model = parse(DIRECT, b=B)
    model.graph.initializer[0].raw_data = b"\0" * 12
    with pytest.raises(ValueError, match=r"'b'.*12 bytes"):
        ow.Session(model)


def test_an_opset_newer_than_onnxruntime_loads():
    with pytest.raises(ValueError, match="older opset, or upgrade onnxruntime"):
        ow.Session(parse(HOSTED, opset=99, b=B))


def test_an_unknown_operator_is_named():
    with pytest.raises(ValueError, match="Mystery"):
        ow.Session(parse("g (float[2] x) => (float[2] y) { y = local.Mystery(x) }"))


@pytest.mark.parametrize("opset", range(7, 27))
def test_every_opset(opset):
    assert_right_on_our_kernel(parse(HOSTED, opset=opset, b=B))


def test_initializers_listed_as_inputs_before_ir_version_4():
    model = parse(DIRECT.replace(" a)", " a, float[300, 8] b)"), opset=7, b=B)
    model.ir_version = 3
    assert ow.Session(model).plan == "direct"
    assert_right_on_our_kernel(model)


def test_duplicate_names_missing_shapes_and_unsorted_nodes():
    model = parse(HOSTED, b=B)
    nodes = [
        helper.make_node(n.op_type, n.input, n.output, "same", domain=n.domain)
        for n in model.graph.node
    ]
    model.graph.ClearField("node")
    model.graph.node.extend(reversed(nodes))
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.ClearField("shape")
    assert_right_on_our_kernel(model)
    assert len({row.node for row in ow.Session(model).explain()}) == 3


def test_a_sparse_initializer():
    model = parse(DIRECT)
    values, indices = (
        numpy_helper.from_array(B.ravel(), "b"),
        numpy_helper.from_array(np.arange(B.size)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, B.shape))
    assert_right_on_our_kernel(model)


def test_a_local_function_inside_a_loop():
    function = """<domain: "local", opset_import: ["com.microsoft" : 1]>
        Far (p, q) => (d) { d = com.microsoft.CDist(p, q) }"""
    graph = """g (float[m, 8] a, int64 n) => (float[m, k] y) {
        y = Loop(n, "", a) <body = body (int64 i, bool c, float[m, w] s)
                                     => (bool go, float[m, k] d) {
            go = Identity(c)
            d = local.Far(a, b)
        }>
    }"""
    assert_right_on_our_kernel(parse(graph, functions=function, b=B), n=np.array(2))


def test_string_sequence_and_map_values_pass_through():
    model = parse(
        """g (float[4, 8] a, string[2] s, seq(float[2]) q)
          => (string[2] t, seq(float[4, 2]) r, seq(map(int64, float)) z, int64 n) {
            d = com.microsoft.CDist(a, b)
            t = Identity(s)
            r = SequenceConstruct(d, d)
            z = ai.onnx.ml.ZipMap<classlabels_int64s = [5, 6]>(d)
            n = SequenceLength(q)
        }""",
        b=B[:2],
    )
    t, r, z, n = ow.Session(model).run(None, {"a": A, "s": np.array(["é", "<b>"]), "q": [A[0, :2]]})
    assert (t.tolist(), len(r), n) == (["é", "<b>"], 2, 1)
    assert_meets_contract("CDist", r[1], A, B[:2])
    assert z[3] == {5: r[0][3, 0], 6: r[0][3, 1]}


def test_a_quantised_model_keeps_onnxruntimes_answer():
    x, w, bias = normal("float32", (3, 16), (16, 24), (24,))
    model = parse(
        """g (float[m, 16] x) => (float[m, 24] y) {
            q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)
            v = DequantizeLinear(w, scale, zero)
            p = MatMul(d, v)  s = Add(p, bias)  y = Gelu(s)
        }""",
        w=(w * 30).astype("int8"),
        bias=bias,
        scale=np.array(0.03, "float32"),
        zero=np.array(0, "int8"),
    )
    np.testing.assert_allclose(
        ow.Session(model).run(None, {"x": x}), stock_session(model).run(None, {"x": x}), atol=1e-5
    )


def nested_ifs(depth):
    model = parse("g (bool c, float[m, 8] a) => (float[m, k] y) { y = Identity(a) }", b=B)
    node = model.graph.node[0]
    for level in range(depth):
        node.op_type, node.input[:] = "If", ["c"]
        for branch in ("else_branch", "then_branch"):
            attribute = node.attribute.add(name=branch, type=onnx.AttributeProto.GRAPH)
            attribute.g.name = name = f"{branch}{level}"
            attribute.g.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
            inner = attribute.g.node.add(op_type="Identity", input=["a"], output=[name])
        node = inner
    node.op_type, node.domain, node.input[:] = "CDist", "com.microsoft", ["a", "b"]
    return model


def test_nesting_works_up_to_the_limit_and_is_refused_past_it():
    assert_right_on_our_kernel(nested_ifs(MOST_NESTING), c=np.array(True))
    for depth in (MOST_NESTING + 1, 200):
        with pytest.raises(ValueError, match=f"more than {MOST_NESTING} deep"):
            ow.Session(nested_ifs(depth))


def test_what_cannot_be_analysed_goes_to_onnxruntime_untouched():
    """onnx-ir cannot hold a map type inside a function."""
    function = '<domain: "local", opset_import: ["" : 20]> Flip (i) => (o) { o = Neg(i) }'
    model = parse("g (float[2] x) => (float[2] y) { y = local.Flip(x) }", functions=function)
    element = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    unused = model.functions.add()
    unused.CopyFrom(model.functions[0])
    unused.name = "Unused"
    unused.value_info.append(helper.make_value_info("o", element))
    session = ow.Session(model)
    [row] = session.explain()
    assert "untouched" in row.reason
    assert session.run(None, {"x": np.ones(2, "float32")})[0].tolist() == [-1, -1]


@pytest.mark.parametrize("op_type", ["Gemm", "MatMul"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_packed_weights_in_a_branch_that_onnxruntime_inlines(op_type, dtype):
    t = ONNX_TYPES[dtype]
    a, w = normal(dtype, (4, 64), (64, 32))
    graph = f"""g ({t}[4, 64] a) => ({t}[4, 32] y) {{
        y = If(c) <then_branch = yes () => ({t}[4, 32] p) {{ p = {op_type}(a, w) }},
                   else_branch = no () => ({t}[4, 32] q) {{ n = Neg(a) q = {op_type}(n, w) }}>
    }}"""
    [result] = ow.Session(parse(graph, c=np.array(True), w=w)).run(None, {"a": a})
    assert_meets_contract(op_type, result, a, w)


def test_a_function_at_another_opset_is_inlined_where_that_means_the_same():
    function = """<domain: "local", opset_import: ["" : 16, "com.microsoft" : 1]>
        Far (p, q) => (d) { n = Neg(q) r = Neg(n) d = com.microsoft.CDist(p, r) }"""
    graph = "g (float[m, 8] a) => (float[m, k] y) { y = local.Far(a, b) }"
    assert_right_on_our_kernel(parse(graph, opset=18, functions=function, b=B))


@pytest.mark.parametrize("suffix", [".json", ".textproto", ".pbtxt", ".onnxtxt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_models_in_text_formats(tmp_path, suffix, encoding):
    path = tmp_path / f"model{suffix}"
    onnx.save(parse(HOSTED, b=B[:3]), path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert_meets_contract("CDist", ow.Session(path).run(None, {"a": A})[0], A, B[:3])
    assert ow.compare(path, {"a": A}, repeat=1).speedup
    path.write_text(path.read_text(encoding)[:-40])
    with pytest.raises(ValueError, match=r"model\.\w+' is not an ONNX model in \w+ form"):
        ow.Session(path)


def test_onnxruntimes_own_format_goes_to_it(tmp_path):
    path, options = tmp_path / "model.ort", ort.SessionOptions()
    options.optimized_model_filepath = str(path)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    model = parse("g (float[m, 8] a) => (float[m, 300] y) { y = MatMul(a, w) }", w=B.T.copy())
    ort.InferenceSession(model.SerializeToString(), options)
    for given in (path, path.read_bytes()):
        session = ow.Session(given)
        assert_meets_contract("MatMul", session.run(None, {"a": A})[0], A, B.T)
        assert [(arg.name, arg.shape) for arg in session.get_inputs()] == [("a", ["m", 8])]
        assert "own format" in session.explain().notes[-1]
    assert ow.compare(path, repeat=1).outputs[0].name == "y"
    with pytest.raises(ValueError, match=r"own format.*pass the \.onnx file"):
        ow.optimize(path)


@pytest.mark.parametrize("graph", [DIRECT, HOSTED])
def test_names_that_are_not_utf_8(graph):
    model = parse(
        graph.replace("(c, b)", "(c, pointsXX)").replace("(a, b)", "(a, pointsXX)"), pointsXX=B
    )
    model.graph.node[-1].name = model.doc_string = model.graph.name = "nodeXX"
    data = model.SerializeToString().replace(b"nodeXX", b"node\xff\xfe")
    data = data.replace(b"pointsXX", b"points\xff\xfe")
    for each in (data, ow.optimize(data), ow.fuse(data).model):
        assert_right_on_our_kernel(each)
    assert ow.Session(data).explain()[-1].node == r"node\xff\xfe"


@pytest.mark.parametrize("body", ["y = Relu(x)", "y = com.microsoft.BiasGelu(x, x)"])
def test_float16_without_a_standard_opset(body):
    model = parse(f"g (float16[2] x) => (float16[2] y) {{ {body} }}")
    del model.opset_import[0]
    feeds = {"x": np.float16([-20, 20])}
    for each in (model, ow.optimize(model)):
        assert ow.Session(each).run(None, feeds)[0].tolist() == [0, 20 if "Relu" in body else 40]


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
@pytest.mark.parametrize("names", [("", "ai.onnx"), ("ai.onnx", "")])
def test_both_names_of_the_standard_domain(names, versions):
    [x, w] = normal("float32", (2, 3, 32), (32, 32))
    model = parse("g (float[2, 3, 32] x) => (float[] y) { p = MatMul(x, w) y = Softmax(p) }", w=w)
    del model.opset_import[:]
    model.opset_import.extend(map(helper.make_opsetid, names, versions))
    expected = stock_session(model, optimise=False).run(None, {"x": x})
    np.testing.assert_allclose(ow.Session(model).run(None, {"x": x}), expected, atol=1e-5)


@pytest.mark.parametrize(
    "function", [ow.Session, ow.optimize, ow.fuse, ow.expand, ow.infer_shapes, ow.peak_memory]
)
@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, ghost)",
        "y = Add(x, ghost)",
        "y = If(c) <then_branch = t () => (float[2] p) { p = Add(x, ghost) },"
        "else_branch = e () => (float[2] q) { q = Neg(x) }>",
    ],
)
def test_a_value_that_nothing_defines(function, body, caplog):
    with pytest.raises(ValueError, match="'ghost'") as caught:
        function(parse(f"g (float[2] x, bool c) => (float[2] y) {{ {body} }}"))
    assert "\n" not in str(caught.value) and not caplog.records


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, z) z = Neg(y)",
        "y = MatMul(x)",
        "y = Neg(x) y = MatMul(x, x)",
        "t = Transpose<perm = [3, 3]>(x) u = Transpose(t) y = MatMul(u, x)",
        "t = Reshape(x) y = MatMul(t, x)",
        't = Gemm<transA = "yes">(x, w) y = Neg(t)',
        "t = Cast<to = 999>(x) y = MatMul(t, w)",
        "t = Constant() y = MatMul(t, w)",
        "t = Sqrt() y = MatMul(t, w) z = Div(t, y)",
        "t = com.microsoft.FastGelu() y = MatMul(t, w)",
    ],
)
def test_a_malformed_graph_is_one_line(body):
    model = parse(f"g (float[32, 32] x) => (float[] y) {{ {body} }}", w=np.eye(32, dtype="f"))
    with pytest.raises((ValueError, TypeError)) as caught:
        ow.Session(model)
    assert "\n" not in str(caught.value) and "object" not in str(caught.value)


def test_a_misspelt_attribute_of_our_own_operator():
    model = parse(
        'g (float[2, 2] x) => (float[] y) { y = ai.opwright.MatMul<activaton="gelu">(x, x) }'
    )
    model.opset_import.append(helper.make_opsetid("ai.opwright", 1))
    for function in (ow.Session, ow.optimize, ow.expand):
        with pytest.raises(ValueError, match="unknown attribute 'activaton'; it takes activation"):
            function(model)


def test_equal_constants_keep_the_names_that_outputs_and_subgraphs_know_them_by():
    twos = " ".join(f"{name} = Constant<value = float {{2}}>()" for name in "pqr")
    start = f"{twos} c = Constant<value = float {{-2}}>() d = com.microsoft.CDist(a, b)"
    branch = "If(f) <then_branch = t () => (float o) { o = Neg(q) }, else_branch = e () => "
    for ending in ("s = Neg(q)", f"s = {branch}(float u) {{ u = Abs(r) }}>"):
        model = parse(
            f"g (float[m, 8] a, bool f) => (float[m, k] y, float r, float s, float z) "
            f"{{ {start} y = Mul(d, p) z = Mul(q, c) {ending} }}",
            b=B,
        )
        y, *scalars = ow.Session(model).run(None, {"a": A, "f": np.array(True)})
        assert_meets_contract("CDist", y / 2, A, B)
        assert scalars == [2, -2, -4]


def test_like_nodes_do_not_share_a_size_that_depends_on_the_data():
    model = parse(
        """g (float[n] u, float[n] v, float[m, 8] a) => (bool[2] same, float[m, k] y) {
            i = NonZero(u) j = NonZero(v) s = Shape(i) t = Shape(j) same = Equal(s, t)
            y = com.microsoft.CDist(a, b)
        }""",
        b=B,
    )
    feeds = {"u": np.float32([1, 0, 1]), "v": np.float32([0, 0, 1]), "a": A}
    assert ow.Session(model).run(["same"], feeds)[0].tolist() == [True, False]
