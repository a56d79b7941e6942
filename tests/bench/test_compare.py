from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import exported, transformers
from support.models import parse

from opwright import bench
from opwright.measure.difference import Difference, difference
from opwright.measure.feeds import make_feeds
from opwright.output.style import render

compare = partial(bench.compare, repeat=2, warmup=0, threads=1)
NAN, INF = np.nan, np.inf
NEGATE = "g (float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }"


def test_shows_where_onnxruntime_is_wrong():
    name = "skl_knn_classifier_latlon_cdist_float32"
    with np.load(exported.FOLDER / f"{name}.npz") as stored:
        expected = {"output_label": stored["out_0"]}
    result = compare(exported.path_of(name), exported.feeds_of(name), expected=expected)
    wrong = {row.runtime: row.error.changed for row in result.errors}
    assert wrong["opwright"] == 0 < wrong["onnxruntime"]
    labels, zip_map = result.outputs
    assert labels.difference.changed == wrong["onnxruntime"]
    assert labels.difference.largest is None
    assert zip_map.difference.largest >= 0.2
    assert result.routes.where(route="native")
    assert (
        result.speedup == result.timings["onnxruntime"].median / result.timings["opwright"].median
    )
    assert "made up" not in repr(result)


def test_still_reports_ours_where_onnxruntime_cannot_load():
    result = compare(exported.path_of("torch_linear_gelu_2d_dynamo_op20_bfloat16"))
    assert list(result.timings) == ["opwright"]
    assert result.speedup is None
    assert "ONNX Runtime cannot load" in repr(result)
    assert "made up" in repr(result)
    assert "cannot run it" in result.plot().axes[0].get_title("left")


@pytest.mark.parametrize(
    "graph",
    [
        "g (string[n] x) => (string[n] y) { y = Identity(x) }",
        "g (bool[2] x) => (bool[2] y) { y = Not(x) }",
        "g (float x) => (float y) { y = Neg(x) }",
        "g (float[40] x) => (float[40] y) { y = Log(x) }",
        "g (float[0] x) => (float[0] y) { y = Neg(x) }",
        "g (bfloat16[3] x) => (bfloat16[3] y) { y = Identity(x) }",
        "g (float[n, 2] x) => (seq(float[1, 2]) y) { y = SplitToSequence(x) }",
        "g (seq(float[2]) x) => (float[n] y) { y = ConcatFromSequence<axis=0>(x) }",
        """g (map(string, float) x) => (float[1, 2] y)
           { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x) }""",
    ],
)
def test_inputs_and_outputs_of_every_kind(graph):
    [output] = compare(parse(graph)).outputs
    assert str(output.difference) == "identical"


def test_onnxruntime_is_not_left_to_misread_big_endian_feeds():
    feeds = {"x": np.arange(6, dtype=">f4").reshape(2, 3)}
    result = compare(parse(NEGATE), feeds, expected={"y": -feeds["x"]})
    assert [row.error.changed for row in result.errors] == [0, 0]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.array([NAN, INF, 1]), np.array([NAN, INF, 1.5]), Difference(3, 1, 0.5)),
        (np.array([NAN, INF, 1]), np.array([0, -INF, 1]), Difference(3, 2, 0.0, 2)),
        (np.array([2**62, 1]), np.array([2**62 + 1, 1]), Difference(2, 1)),
        (np.array(["a", "b"], object), np.array(["a", "c"]), Difference(2, 1)),
        (np.array([1], ml_dtypes.bfloat16), np.array([1.001]), Difference(1, 1, 1.001 - 1)),
        (np.float16([6e4]), np.float16([-6e4]), Difference(1, 1, 12e4)),
        ([{"a": 0.25, "b": 0.75}], [{"b": 0.5, "a": 0.25}], Difference(2, 1, 0.25)),
        ([{"a": 1.0}], [{"b": 1.0}], Difference(1, 1, mismatch="their lengths or keys differ")),
        (np.ones(2), np.ones((1, 2)), Difference(2, 2, mismatch="shape [2] against [1, 2]")),
    ],
)
def test_differences(first, second, expected):
    assert difference(first, second) == expected


def test_made_up_feeds_suit_a_text_model():
    model = parse(
        """g (int64[batch, seq] input_ids, int64[batch, "past + seq"] attention_mask,
              int64[batch, seq] token_type_ids, int32[batch, seq] position_ids) => (float[] y)
           { flat = Flatten(input_ids)  y = Gather(table, flat) }""",
        table=np.zeros((7, 2), "float32"),
    )
    feeds, sizes = make_feeds(model, {"seq": 50, "past": 4})
    assert sizes == {"batch": 8, "seq": 50, "past": 4, "past + seq": 54}
    assert set(feeds["input_ids"].flat) == set(range(7))
    np.testing.assert_array_equal(feeds["attention_mask"], np.ones((8, 54), "int64"), strict=True)
    assert not feeds["token_type_ids"].any()
    np.testing.assert_array_equal(feeds["position_ids"][3], np.arange(50, dtype="int32"))


def test_unnamed_dimensions_can_be_set():
    model = parse("g (float[?, ?, ?, ?] x) => (float[] y) { y = Neg(x) }")
    assert make_feeds(model, {"batch": 2, "x.3": 5})[0]["x"].shape == (2, 3, 224, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dims": {"m": 2}}, "no dimension 'm'; its free ones are: 'n'"),
        ({"dims": {"n": -1}}, "at least 0"),
        ({"dims": {"n": 1}, "feeds": {"x": [[1, 2, 3]]}}, "not both"),
        ({"feeds": {}}, "missing inputs"),
        ({"expected": {"z": 1}}, "unknown outputs"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(parse(NEGATE), **arguments)


def test_says_when_made_up_feeds_are_to_blame():
    model = parse(
        "g (float[n] x) => (float[3] y) { y = Reshape(x, shape) }", shape=np.array([3], "int64")
    )
    with pytest.raises(ValueError, match="fails on made-up inputs"):
        compare(model)


def test_users_text_stays_text():
    name = "<script>$\\nosuch{$\x1b"
    result = compare(parse(NEGATE), name=name)
    assert "<script>" not in result._repr_html_()
    assert "&lt;script&gt;" in result._repr_html_()
    assert "\x1b" not in repr(result)
    assert b"nosuch" in render(result.plot(), "svg")  # as a formula it would not render at all


def test_saves_and_loads(tmp_path):
    result = compare(parse(NEGATE))
    result.save(tmp_path / "result.json")
    assert bench.Comparison.load(tmp_path / "result.json") == result


@pytest.mark.parametrize("name", ["gpt2_cache_sdpa_dynamo_op20", "llama_cache_sdpa_dynamo_op20"])
@pytest.mark.parametrize("dims", [{}, {"past": 5, "length": 1}])
def test_a_decoders_made_up_mask_covers_its_cache(name, dims):
    path = transformers.path_of(name)
    feeds, sizes = make_feeds(onnx.load(path), dims)
    assert feeds["attention_mask"].shape[1] == sizes["total"] == sizes["past"] + sizes["length"]
    assert compare(path, dims=dims).speedup


def test_a_failure_on_made_up_inputs_lists_their_sizes():
    path = transformers.path_of("gpt2_cache_sdpa_dynamo_op20")
    with pytest.raises(
        ValueError, match=r"made-up inputs \(input_ids \[8, 16\], attention_mask \[8, 3\]"
    ):
        compare(path, dims={"total": 3})
