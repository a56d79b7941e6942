"""The standard and com.microsoft operators that are rewritten around our nodes."""

import numpy as np
import onnx
import pytest
from support.contracts import assert_meets_contract
from support.fusion import Snippet, assert_close, random
from support.gradients import run_gradient
from support.lowering import assert_left, needs_vectors, runs_on
from support.models import stock_session
from support.snippets import also_returning

import opwright as ow
from opwright.graph.corpus import case_model
from opwright.registry import store

ADAPTED = [
    operator
    for operator in store.all_operators()
    if operator.is_onnxruntimes and next(iter(operator.cases())).dtype != "int8"
]
every_operator = pytest.mark.parametrize(
    "operator", ADAPTED, ids=lambda o: f"{o.domain}.{o.op_type}"
)
FLAGS = np.array([[1, 1, 0, 2, 0], [0, 1, 1, 1, -1]], "int32")
X = random(2, 5, 8) / 3


def returning(snippet, *names):
    listed = ", ".join(name or '""' for name in names)
    return snippet.but(
        ("y = ", f"y, {listed} = "), outputs=dict.fromkeys(("y", *filter(None, names)), "float32")
    )


def given(snippet, inputs, attributes="", **feeds):
    head, _, _ = snippet.nodes.partition("(")
    head = head.replace(">", f", {attributes}>") if attributes else head
    return snippet.but((snippet.nodes, f"{head}({inputs.replace('_', chr(34) * 2)})"), feeds=feeds)


MULTI = Snippet(
    "y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)",
    {"q": X, "k": X[::-1], "v": random(2, 5, 6)},
)
SQUARE = MULTI.but(feeds={"v": -X})
PROJECTING = Snippet(
    "y = com.microsoft.Attention<num_heads = 2>(x, w, b)",
    {"x": X},
    {"w": random(8, 24) / 6, "b": random(24)},
)
STANDARD = Snippet(
    "y = Attention<softcap = 0.0>(q, k, v)",
    {"q": random(2, 4, 3, 8) / 3, "k": random(2, 2, 5, 8), "v": random(2, 2, 5, 6)},
    opset=23,
)
SKIP = Snippet(
    "y = com.microsoft.SkipLayerNormalization<epsilon = 0.1>(x, s, g)",
    {"x": X, "s": X[:1] * 2},
    {"g": random(8)},
)
PAST = {"pk": random(2, 2, 3, 4), "pv": -random(2, 2, 3, 4)}
HIDDEN = np.where(np.arange(3)[:, None] == 1, np.finfo("float32").min, random(3, 5))
COVERED = {
    "multi-head": MULTI,
    "bias, fed": given(MULTI, "q, k, v, b", "scale = 0.7", b=random(22)),
    "bias, constant": given(MULTI, "q, k, v, b").but(constants={"b": random(22)}),
    "flags": given(MULTI, "q, k, v, _, m", "mask_filter_value = -3.0", m=FLAGS),
    "flags by query": given(MULTI, "q, k, v, _, m", m=(random(2, 5, 5) > -2).astype("int32")),
    "lengths": given(MULTI, "q, k, v, _, m", m=np.array([2, 5], "int32")),
    "score bias": given(MULTI, "q, k, v, _, m, a", m=FLAGS, a=random(1, 2, 5, 5)),
    "cross": given(MULTI, "q, k, v, b", k=random(2, 2, 7, 4), v=random(2, 2, 7, 4), b=random(24)),
    "causal": given(MULTI, "q, k, v", "unidirectional = 1"),
    "present": returning(SQUARE, "ko", "vo"),
    "past": returning(
        given(SQUARE, "q, k, v, _, _, _, pk, pv", "unidirectional = 1", **PAST), "ko", "vo"
    ),
    "projecting": PROJECTING,
    "projecting, masked": given(PROJECTING, "x, w, b, m, _, a", m=FLAGS, a=random(2, 2, 5, 5)),
    "projecting, widths": given(PROJECTING, "x, w, b", "qkv_hidden_sizes = [6, 6, 12]"),
    "projecting, past": returning(
        given(PROJECTING, "x, w, b, _, p", "unidirectional = 1", p=random(2, 2, 2, 3, 4)), "o"
    ),
    "standard": STANDARD,
    "standard, causal": given(STANDARD, "q, k, v", "is_causal = 1, scale = 0.3"),
    "standard, a row hidden": given(STANDARD, "q, k, v, m", m=HIDDEN > -1),
    "standard, a row lowest": given(STANDARD, "q, k, v, m", m=HIDDEN),
    "standard, capped": given(STANDARD, "q, k, v, m", "is_causal = 1", m=random(3, 5)).but(
        ("0.0", "1.5")
    ),
    "standard, capped with flags": given(STANDARD, "q, k, v, m", m=HIDDEN > -1).but(("0.0", "1.5")),
    "standard 24": given(STANDARD, "q, k, v, m", m=HIDDEN).but(opset=24),
    "standard 25": given(STANDARD, "q, k, v, m", m=HIDDEN).but(opset=25),
    "standard, wide with a past": returning(
        given(
            STANDARD,
            "q, k, v, _, pk, pv",
            "is_causal = 1, q_num_heads = 4, kv_num_heads = 2",
            q=random(2, 5, 16),
            k=X,
            v=-X,
            **PAST,
        ),
        "ko",
        "vo",
    ),
    "skip": SKIP,
    "skip, with its sum": returning(
        given(SKIP, "x, s, g, beta, b", beta=random(8) + 1, b=-random(8)), "", "", "t"
    ),
    "simplified skip": returning(given(SKIP, "x, s, g, b", b=-random(8)), "", "", "t").but(
        ("SkipL", "SkipSimplifiedL")
    ),
}


@needs_vectors
@pytest.mark.parametrize("name", COVERED)
def test_each_covered_form_agrees_with_onnxruntime_and_the_reference(name):
    snippet = COVERED[name]
    assert runs_on(snippet).keys() & {"attention", "layer_norm", "rms_norm"}
    [node], arrays = snippet.model().graph.node, snippet.constants | snippet.feeds
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if name not in ("standard, a row lowest", "standard 24"):  # the reference is the latest opset's
        result = ow.Session(snippet.model()).run(None, snippet.feeds)[0]
        assert_meets_contract(
            node.op_type, result, *map(arrays.get, node.input), domain=node.domain, **attributes
        )


@needs_vectors
@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (given(STANDARD, "q, k, v").but(("0.0", "-2.0")), "its softcap is negative"),
        (returning(STANDARD, "", "", "scores"), "its scores are read"),
        (
            given(STANDARD, "q, k, v, _, _, _, n", n=np.array([2, 5])).but(opset=24),
            "nonpad_kv_seqlen",
        ),
        (given(PROJECTING, "x, w, b, m", m=np.array([4, 5, 1, 0], "int32")), "lengths or flags"),
        (given(MULTI, "q, k, v", "unidirectional = 1", q=X[:, :2]), "it is causal"),
        (
            given(MULTI, "q, k, v, _, m", "unidirectional = 1, mask_filter_value = -3e38", m=FLAGS),
            "later keys",
        ),
    ],
)
def test_other_forms_stay_with_onnxruntime_and_say_why(snippet, reason):
    assert_left(snippet, reason)


def test_an_attribute_that_we_do_not_know_is_for_onnxruntime_to_judge():
    with pytest.raises(ValueError, match="ONNX Runtime cannot load"):
        ow.Session(given(SKIP, "x, s, g", "from_the_future = 1").model())


def test_statistics_that_are_read_are_not_lost():
    snippet = also_returning(SKIP.but(("y = ", "y, mean = ")), "mean")
    assert not ow.Session(snippet.model()).explain().where(route="native")
    with pytest.raises(ValueError, match="does not compute the output 'mean'"):
        ow.expand(snippet.model())


@every_operator
def test_it_is_complete(operator):
    [row] = ow.operators().where(domain=operator.domain, op_type=operator.op_type)
    assert row.shapes and row.memory and row.gradient and row.decomposition and row.kernels
    assert {case.kind for case in operator.cases()} == {"TEST", "BENCHMARK"}
    case = next(case for case in operator.cases() if case.dtype == "float32")
    model, feeds = case_model(operator, case, case.inputs())
    expected = stock_session(model, optimise=False).run(None, feeds)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert ow.shape_table(model)[-1].dims == expected[0].shape
    assert ow.peak_memory(model).peak_bytes >= sum(x.nbytes for x in (*feeds.values(), *expected))
    expanded = ow.expand(model)
    assert {node.domain for node in expanded.graph.node} == {""}
    assert_close(stock_session(expanded).run(None, feeds), expected)


@every_operator
def test_its_gradient_matches_differences_of_the_reference(operator):
    case = next(case for case in operator.cases() if case.dtype == "float32")
    inputs, rng = case.inputs(), np.random.default_rng(1)
    model, feeds = case_model(operator, case, inputs)
    names = model.graph.node[0].input
    wrt = [name for name, x in zip(names, inputs, strict=True) if x.dtype == "float32"]

    def result(name="", step=0):
        moved = [x.astype("float64") if x.dtype == "float32" else x for x in inputs]
        if name:
            moved[list(names).index(name)] += step
        found = operator.reference(*moved, **case.attributes)
        return found[0] if isinstance(found, tuple) else found

    upstream = rng.standard_normal(result().shape).astype("float32")
    for name, slope in zip(wrt, run_gradient(model, feeds, upstream, wrt), strict=True):
        step = 1e-3 * rng.standard_normal(slope.shape)
        difference = np.sum((result(name, step) - result(name, -step)) * upstream) / 2
        assert np.sum(slope * step) == pytest.approx(difference, rel=2e-3, abs=2e-6), name


@every_operator
def test_it_gives_way_to_a_users_own(operator):
    schema = {"schema": {"inputs": ["X"], "outputs": ["Y"]}} if operator.domain else {}
    with ow.register_operator(operator.op_type, operator.domain, kernel=np.negative, **schema):
        assert ow.operators().where(domain=operator.domain, op_type=operator.op_type)[
            0
        ].kernels == ("numpy",)
    assert store.find_operator(operator.domain, operator.op_type) is operator
