"""Inputs whose sizes have names of their own, or none."""

import numpy as np
import onnx
import pytest
from support import transformers
from support.fusion import Snippet, assert_close, random
from support.lowering import needs_vectors, runs_on
from support.models import parse, stock_session
from support.transformers import MASKS, feeds_with

import opwright as ow

pytestmark = needs_vectors
NAME = "bert_first_eager_legacy_op17"
FEEDS = feeds_with(NAME, MASKS["right"])


def renamed(how, name=NAME):
    model = onnx.load(transformers.path_of(name))
    del model.graph.value_info[:]
    for info in (*model.graph.input, *model.graph.output):
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if dim.dim_param and how == "own":
                dim.dim_param = f"{info.name}_{axis}"
            elif dim.dim_param:
                dim.ClearField("dim_param")
    return model


def shapes_of(session):
    return [arg.shape for arg in (*session.get_inputs(), *session.get_outputs())]


@pytest.mark.parametrize("how", ["own", "none"])
def test_padding_is_skipped_and_users_see_their_own_names(how):
    model = renamed(how)
    stock, saved = stock_session(model, optimise=False), ow.optimize(model, padding="skip")
    expected = stock.run(None, FEEDS)
    for session in (ow.Session(model), ow.InferenceSession(model.SerializeToString())):
        assert "are skipped, since they cannot reach" in repr(session.explain())
        assert shapes_of(session) == shapes_of(stock)
        assert_close(session.run(None, FEEDS), expected)
    assert "PackTokens" in {node.op_type for node in saved.graph.node}
    assert (
        saved.graph.input == model.graph.input and b"?#" not in str(saved.graph.value_info).encode()
    )
    assert_close(stock_session(saved, library=True).run(None, FEEDS), expected)


@pytest.mark.parametrize(
    ("tokens", "mask"),
    [(np.s_[:], np.s_[1:2]), (np.s_[:1], np.s_[:]), (np.s_[:], np.s_[:, :1])],
    ids=["one mask", "one sequence", "one flag for each sequence"],
)
def test_feeds_that_broadcast_are_still_right(tokens, mask):
    model = renamed("own")
    feeds = {
        "input_ids": FEEDS["input_ids"][tokens].copy(),
        "attention_mask": FEEDS["attention_mask"][mask].copy(),
    }
    expected = stock_session(model, optimise=False).run(None, feeds)
    drop_in = ow.InferenceSession(model.SerializeToString())
    for session in (ow.Session(model), drop_in, stock_session(ow.optimize(model), library=True)):
        assert_close(session.run(None, feeds), expected)


def test_a_default_may_broadcast_too():
    model, feeds = renamed("own"), {"input_ids": FEEDS["input_ids"][:1].copy()}
    default = onnx.numpy_helper.from_array(FEEDS["attention_mask"], "attention_mask")
    model.graph.initializer.append(default)
    expected = stock_session(model, optimise=False).run(None, feeds)
    assert_close(ow.Session(model).run(None, feeds), expected)


def test_one_query_against_many_documents_needs_no_second_plan():
    snippet = Snippet(
        "p = MatMul(query, w) t = Mul(p, documents) y = Softmax(t)",
        {"query": random(1, 64), "documents": random(5, 64) / 999},
        {"w": random(64, 64)},
        declared={"query": "queries, 64", "documents": "count, 64"},
    )
    session = ow.Session(snippet.model())
    assert_close(
        session.run(None, snippet.feeds), stock_session(snippet.model()).run(None, snippet.feeds)
    )
    assert session._cautious is None


def test_unnamed_sizes_do_not_stop_a_fusion():
    snippet = Snippet(
        "p = MatMul(x, w) a = Add(p, bias) y = Add(a, x)",
        {"x": random(2, 5, 32)},
        {"w": random(32, 32), "bias": random(32)},
        declared={"x": "?, ?, 32"},
    )
    assert runs_on(snippet) == {"gemm": 1}


def test_a_name_in_value_info_is_not_believed():
    """It says that the product has the mask's batch, which a broadcast may exceed."""
    model = onnx.load(transformers.path_of("encoder_flax_op21"))
    assert model.graph.value_info
    feeds = feeds_with("encoder_flax_op21", MASKS["right"])
    feeds["attention_mask"] = feeds["attention_mask"][1:2]
    expected = stock_session(model, optimise=False).run(None, feeds)
    for session in (ow.Session(model), ow.InferenceSession(model.SerializeToString())):
        assert_close(session.run(None, feeds), expected)


def test_nor_is_one_for_a_size_that_depends_on_a_feed():
    snippet = Snippet(
        "c = Compress<axis = 0>(x, chosen) p = MatMul(c, w) a = Add(p, bias) y = Add(a, x)",
        {"x": random(5, 32), "chosen": np.arange(5) == 2},
        {"w": random(32, 32), "bias": random(32)},
        declared={"x": "n, 32", "chosen": "n"},
    )
    model = snippet.model()
    model.graph.value_info.extend(
        onnx.helper.make_tensor_value_info(name, 1, ["n", 32]) for name in "cpa"
    )
    x, w, bias = (a.astype("float64") for a in (snippet.feeds["x"], *snippet.constants.values()))
    assert_close(ow.Session(model).run(None, snippet.feeds), [(x[2] @ w + bias + x).astype("f")])


def test_an_error_shows_no_name_that_the_model_lacks():
    model = parse("g (float[?, n, 3] a) => (float[] y) { y = com.microsoft.CDist(a, a) }")
    with pytest.raises(ValueError, match=r"its shape is \[None, 'n', 3\]"):
        ow.Session(model)


def test_a_users_shape_rule_sees_none_for_an_unnamed_size():
    seen = []

    def rule(context):
        seen.append(context.shape(0))
        return context.shape(0)

    schema = {"inputs": ["X"], "outputs": ["Y"], "types": "float32"}
    with ow.register_operator("Same", "local", schema=schema, shape_rule=rule, kernel=np.copy):
        ow.Session(parse("g (float[?, n] x) => (float[] y) { y = local.Same(x) }"))
    assert set(seen) == {(None, "n")}
