"""Where only the first or the last token is read, the last nodes run on that token alone."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import transformers
from support.fusion import assert_close, ints, random
from support.lowering import needs_vectors
from support.models import stock_session
from support.transformers import MASKS, feeds_with

import opwright as ow

pytestmark = needs_vectors
BERT = "bert_sdpa_legacy_op17"
FIRST, LAST = "z = Gather <axis = 1> (y, zero)", "z = Gather <axis = -2> (y, minus_one)"
CONSTANTS = {
    "zero": np.int64(0),
    "one": np.int64(1),
    "minus_one": np.int64(-1),
    "at_0": ints(0),
    "at_1": ints(1),
    "at_2": ints(2),
    "at_minus_1": ints(-1),
    "at_end": ints(2**63 - 1),
    "weights": random(32, 32) / 16,
}


def followed_by(name, *nodes, outputs="z"):
    """That model, with nodes that read its result as y."""
    model = onnx.load(transformers.path_of(name))
    graph = model.graph
    assert graph.output.pop().name == "y"
    graph.node.extend(map(onnx.parser.parse_node, nodes))
    read = {name for node in graph.node for name in node.input}
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), key) for key, x in CONSTANTS.items() if key in read
    )
    graph.output.extend(onnx.helper.make_tensor_value_info(key, 1, None) for key in outputs)
    return model


def end_note(session):
    return next((note for note in session.explain().notes if "token alone" in note), None)


def assert_right(model, *runners, name=BERT, masks=("right", "left")):
    stock = stock_session(model, optimise=False)
    for mask in masks:
        feeds = feeds_with(name, MASKS[mask])
        for runner in runners:
            assert_close(runner.run(None, feeds), stock.run(None, feeds))


@pytest.mark.parametrize(
    ("name", "reader", "end"),
    [
        (BERT, FIRST, "first"),
        ("bert_eager_dynamo_op18", "z = Slice (y, at_0, at_1, at_1)", "first"),
        ("mpnet_eager_legacy_op14", LAST, "last"),
        ("llama_sdpa_legacy_op17", LAST, "last"),
        ("gpt2_sdpa_dynamo_op20", LAST, "last"),
        ("bert_tensorflow_op13", FIRST, "first"),
        ("llama_sdpa_dynamo_op20", "z = Slice (y, at_minus_1, at_end, at_1)", "last"),
    ],
)
def test_any_mask_is_right_and_padding_is_skipped_too(name, reader, end):
    model = followed_by(name, reader)
    session, saved = ow.Session(model), ow.optimize(model)
    assert f"products run on the {end} token alone" in end_note(session)
    assert "are skipped, since they cannot reach an output" in repr(session.explain())
    others = ow.Session(saved), stock_session(ow.expand(saved))
    assert_right(model, session, *others, name=name, masks=MASKS)


@pytest.mark.parametrize("precision", ["exact", "int8"])
def test_the_last_products_see_one_token(precision):
    """Without a mask there is no padding to skip, so the other shapes stay as they were."""
    name = "vit_sdpa_legacy_op17"
    model, feeds = followed_by(name, FIRST), transformers.feeds_of(name)
    saved = ow.optimize(model, precision=precision)
    shapes = {v.name: v.type.tensor_type.shape for v in ow.infer_shapes(saved).graph.value_info}
    products = [node for node in saved.graph.node if "MatMul" in node.op_type]
    tokens = transformers.output_of(name).shape[1]
    assert [shapes[node.output[0]].dim[1].dim_value for node in products[-4:]] == [tokens, 1, 1, 1]
    again = ow.optimize(saved)
    assert len(again.graph.node) == len(saved.graph.node)
    whole = ow.Session(model, precision=precision, disable=["padding"])
    assert end_note(whole) is None
    assert_close(ow.Session(again).run(None, feeds), whole.run(None, feeds))


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        (["z = Gather <axis = 1> (y, one)"], "z"),
        (["z = Gather <axis = 2> (y, zero)"], "z"),
        (["z = Slice (y, at_0, at_2, at_1)"], "z"),
        (["z = Slice (y, at_minus_1, at_0, at_1, at_minus_1)"], "z"),
        ([FIRST], "yz"),
        ([FIRST, "w = Gather <axis = 1> (y, minus_one)"], "zw"),
        ([FIRST, "w = ReduceMax <axes = [1]> (y)"], "zw"),
        (["s = Softmax <axis = 1> (y)", "z = Gather <axis = 1> (s, zero)"], "z"),
        (["s = CumSum (y, one)", "z = Gather <axis = 1> (s, minus_one)"], "z"),
        (["s = Concat <axis = 1> (y, y)", "z = Gather <axis = 1> (s, minus_one)"], "z"),
    ],
)
def test_where_other_tokens_matter_all_are_computed(nodes, outputs):
    model = followed_by(BERT, *nodes, outputs=outputs)
    session = ow.Session(model)
    assert end_note(session) is None
    assert_right(model, session)


@pytest.mark.parametrize(
    "nodes",
    [
        ["m = ReduceMean <axes = [1]> (y)", "s = Add (y, m)"],
        ["m = ReduceMean <axes = [0], keepdims = 0> (y)", "s = Mul (y, m)"],
        ["m = ReduceMean <axes = [0]> (y)", "s = LayerNormalization (y, m)"],
    ],
)
def test_operands_that_broadcast_are_cut_too(nodes):
    product = "p = MatMul (s, weights)", "t = Relu (p)", "z = Gather <axis = 1> (t, minus_one)"
    model = followed_by(BERT, *nodes, *product)
    session = ow.Session(model)
    assert "1 product runs on the last token" in end_note(session)
    assert_right(model, session)


def test_a_quantised_file_keeps_its_ranges():
    path = transformers.path_of("bert_first_eager_legacy_op17_int8")
    assert end_note(ow.Session(path)) is None
    assert "3 products run on the first" in end_note(ow.Session(path, precision="int8"))
