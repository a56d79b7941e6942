"""Convolutions that make a token of each patch of an image, as one product."""

import numpy as np
import pytest
from support import transformers
from support.fusion import PLACES, Snippet, assert_close, operators, random
from support.lowering import families, needs_vectors
from support.models import stock_session

import opwright as ow
from opwright.graph.load import load
from opwright.graph.lower import lower
from opwright.registry.selection import make_options
from opwright.registry.values import all_nodes
from opwright.rewrite.patterns import holds_patches

pytestmark = needs_vectors
PATCHES = Snippet(
    """c = Conv <strides = [4, 3]> (x, w, b) s = Shape(c) kept = Slice(s, zero, two)
    flat = Concat <axis = 0> (kept, rest) r = Reshape(c, flat)
    y = Transpose <perm = [0, 2, 1]> (r)""",
    {"x": random(2, 3, 12, 15)},
    {"w": random(64, 3, 4, 3) / 9, "b": random(64)}
    | {"zero": np.array([0]), "two": np.array([2]), "rest": np.array([-1])},
    declared={"x": "batch, channels, height, width"},
)


def truth(snippet):
    x, w, b = (a.astype("float64") for a in (snippet.feeds["x"], *map(snippet.constants.get, "wb")))
    corners = [(i, j) for i in range(0, x.shape[2] - 3, 4) for j in range(0, x.shape[3] - 2, 3)]
    tokens = [np.einsum("nchw,mchw->nm", x[..., i : i + 4, j : j + 3], w) for i, j in corners]
    return np.stack(tokens, 1) + b


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_it_becomes_a_product(dtype, place):
    snippet = PATCHES.as_type(dtype)
    assert "Conv" not in operators(ow.optimize(snippet.model(place)))
    result = ow.Session(snippet.model(place)).run(None, snippet.feeds)
    assert_close(result, [truth(snippet).astype(dtype)])


def test_with_the_channels_put_last_before_it_is_flattened():
    nodes = "c = Conv <strides = [4, 3]> (x, w, b) t = Transpose <perm = [0, 2, 3, 1]> (c) "
    snippet = PATCHES.but(
        (PATCHES.nodes, nodes + "y = Reshape(t, tokens)"),
        constants={"tokens": np.array([0, -1, 64])},
    )
    session = ow.Session(snippet.model())
    assert "Conv" not in families(session)
    assert_close(session.run(None, snippet.feeds), [truth(snippet).astype("float32")])


@pytest.mark.parametrize("declared", ["n, c, h, w", "n, 3, {2}, w", "{0}, 3, {2}, {3}"])
@pytest.mark.parametrize("shape", [(1, 3, 4, 6), (3, 3, 11, 17), (2, 3, 8, 10)])
def test_any_size_of_image(shape, declared):
    snippet = PATCHES.but(feeds={"x": random(*shape)}, declared={"x": declared.format(*shape)})
    saved = ow.optimize(snippet.model())
    assert "Conv" not in operators(saved)
    for session in (
        ow.Session(snippet.model()),
        ow.Session(saved),
        stock_session(ow.expand(saved)),
    ):
        assert_close(session.run(None, snippet.feeds), [truth(snippet).astype("float32")])


@pytest.mark.parametrize("shape", [(1, 6, 4, 3), (1, 6, 2, 3), (1, 3, 3, 9), (1, 3, 9, 2)])
def test_an_image_that_does_not_fit_is_an_error(shape):
    with pytest.raises(Exception, match=r"(?i)shape|columns"):
        ow.Session(PATCHES.model()).run(None, {"x": random(*shape)})


@pytest.mark.parametrize(
    ("snippet", "reason"),
    [
        (PATCHES.but(("[4, 3]", "[2, 3]")), "windows overlap"),
        (PATCHES.but(("[4, 3]", "[4, 3], pads = [0, 1, 0, 0]")), "padded"),
        (PATCHES.but(("[4, 3]", "[4, 3], dilations = [1, 2]")), "dilations"),
        (PATCHES.but(outputs={"y": "float32", "c": "float32"}), "also a graph output"),
        (
            PATCHES.but(
                ("Reshape(c, flat)", "Reshape(c, o)"), constants={"o": np.array([0, 32, -1])}
            ),
            "",
        ),
    ],
)
def test_other_forms_stay_with_onnxruntime(snippet, reason):
    session = ow.Session(snippet.model())
    [row] = session.explain().where(op_type="Conv")
    assert row.route == "onnxruntime" and reason in row.reason
    expected = stock_session(snippet.model(), optimise=False).run(None, snippet.feeds)
    assert_close(session.run(None, snippet.feeds), expected)


@pytest.mark.skipif("avx512_bf16" not in ow.cpu_info().isas, reason="needs bfloat16 hardware")
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("prepare", [lambda model: model, ow.optimize], ids=["plain", "optimised"])
def test_bf16_does_not_round_the_image(place, prepare):
    session = ow.Session(prepare(PATCHES.model(place)), precision="bf16")
    assert_close(session.run(None, PATCHES.feeds), [truth(PATCHES).astype("float32")])
    assert any("rounding an image" in row.reason for row in session.explain().rows)


@pytest.mark.parametrize("batch", [1, 2, "n"])
@pytest.mark.parametrize("place", PLACES)
def test_the_patches_are_still_known_for_what_they_are_in_a_saved_model(place, batch):
    saved = ow.optimize(PATCHES.but(declared={"x": f"{batch}, 3, 12, 15"}).model(place))
    nodes = all_nodes(lower(load(saved), make_options()).model.graph)
    assert {holds_patches(n.inputs[0]) for n in nodes if n.domain == "ai.opwright"} == {True}


def test_the_number_of_patches_may_be_read_later():
    later = "t = Transpose <perm = [0, 2, 1]> (r) p = Softmax(t) n = Shape(p) y = Identity(t)"
    snippet = PATCHES.but(("y = Transpose <perm = [0, 2, 1]> (r)", later + " z = Neg(n)"))
    snippet = snippet.but(outputs={"y": "float32", "z": "int64"})
    session = ow.Session(snippet.model())
    assert "Conv" not in families(session)
    y, z = session.run(None, snippet.feeds)
    assert_close([y], [truth(snippet).astype("float32")])
    assert (-z).tolist() == [2, 15, 64]


@pytest.mark.parametrize("name", [n for n in transformers.NAMES if n.startswith(("vit", "clip"))])
def test_real_exports(name):
    assert "Conv" not in families(ow.Session(transformers.path_of(name)))
