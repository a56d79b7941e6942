"""Inferred sizes and folded values, against what ONNX Runtime's kernels make."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import parse, stock_session

import opwright as ow

quick = settings(max_examples=80, deadline=None, derandomize=True)
small = st.integers(-7, 7)
index = small | st.sampled_from([2**63 - 1, -(2**63)])


def assert_inferred(body, shape, declared=None, known=True, **constants):
    """With the sizes given all is known and right, and with them open nothing is wrong."""
    constants = {name: np.asarray(value) for name, value in constants.items()}
    x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
    names = declared or list("nchw"[: len(shape)])
    model = parse(
        f"g (float[{', '.join(map(str, names))}] x) => (float[] y) {{ {body} }}", **constants
    )
    [expected] = stock_session(model, optimise=False).run(None, {"x": x})
    memory = ow.peak_memory(model, {"x": shape})
    assert memory[-1].shape == str(list(expected.shape)) or (not known and memory.unknown)
    sizes = {name: size for name, size in zip(names, shape, strict=True) if isinstance(name, str)}
    dims = ow.shape_table(model).where(value="y")[0].dims
    for dim, size in zip(dims, expected.shape, strict=True):
        assert dim is None or eval(str(dim), {}, sizes) == size
    for info, size in zip(model.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        result = stock_session(ow.optimize(model, disable=["activation"]), library=True).run(
            None, {"x": x}
        )[0]
        np.testing.assert_array_equal(result, expected, strict=True)
        info.dim_value = size
    result = stock_session(ow.optimize(model, disable=["activation"]), library=True).run(
        None, {"x": x}
    )[0]
    np.testing.assert_array_equal(result, expected, strict=True)
    return dims


@quick
@given(st.integers(1, 6), index, index, small.filter(bool))
def test_slices(length, start, end, step):
    if step < 0 and end > 7:
        end = 7  # ONNX Runtime and the standard disagree on "to the end" when going backwards
    body = "y = Slice(x, start, end, axis, step)"
    assert_inferred(body, [length], start=[start], end=[end], axis=[0], step=[step])


@pytest.mark.parametrize("length", [0, 1, 4])
def test_a_slice_from_minus_the_length_is_the_whole(length):
    body = "n = Shape(x) back = Neg(n) y = Slice(x, back, end)"
    assert list(assert_inferred(body, [length], end=[2**63 - 1])) == ["n"]
    assert list(assert_inferred(body.replace("back, end", "end, back"), [length], end=[0])) == [0]


def test_sizes_are_followed_through_a_split():
    body = """s = Shape(x) a, b, c = Split(s, parts) t = Concat<axis = 0>(c, a, b)
        y = Reshape(x, t)"""
    assert list(assert_inferred(body, [2, 3, 4, 5], ["n", 3, "h", "w"], parts=[1, 2, 1])) == [
        "w",
        "n",
        3,
        "h",
    ]


@quick
@given(
    st.integers(3, 9),
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(0, 2),
    st.integers(0, 2),
    st.booleans(),
)
def test_pools(length, kernel, stride, before, after, ceil):
    pads = [min(before, kernel - 1), min(after, kernel - 1)]
    how = f"kernel_shape = [{kernel}], strides = [{stride}], pads = {pads}, ceil_mode = {int(ceil)}"
    assert_inferred(f"y = MaxPool<{how}>(x)", [1, 1, length])


@quick
@given(
    st.integers(1, 6),
    st.lists(
        st.tuples(
            st.sampled_from(["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]), small.filter(bool)
        ),
        max_size=3,
    ),
    small.filter(bool),
)
def test_arithmetic_on_sizes(length, steps, delta):
    body = "s = Shape(x) v0 = Squeeze(s) "
    body += " ".join(f"v{i + 1} = {op}(v{i}, c{i})" for i, (op, _) in enumerate(steps))
    body += f" r = Range(v0, v{len(steps)}, delta) y = Cast<to = 1>(r)"
    assert_inferred(body, [length], delta=delta, **{f"c{i}": c for i, (_, c) in enumerate(steps)})


@st.composite
def chains(draw):
    """Reshapes and Transposes of a tensor with 2 * 3 * 4 * 5 elements."""
    shape, steps = [2, 3, 4, 5], []
    for _ in range(draw(st.integers(1, 5))):
        if draw(st.booleans()):
            order = draw(st.permutations(range(len(shape))))
            steps.append(("Transpose", order))
            shape = [shape[axis] for axis in order]
            continue
        axis = draw(st.integers(0, len(shape) - 1))
        how = draw(st.sampled_from(["merge", "split", "one", "swap"]))
        if how == "merge" and len(shape) > 1:
            shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
        elif how == "split" and shape[axis] % 2 == 0:
            shape[axis : axis + 1] = [2, shape[axis] // 2]
        elif how == "swap":
            shape[axis : axis + 2] = shape[axis : axis + 2][::-1]
        else:
            shape.insert(axis, 1)
        steps.append(("Reshape", [*shape[:axis], -1, *shape[axis + 1 :]]))
    return steps


@settings(quick, max_examples=150)
@given(chains())
def test_chains_of_views(steps):
    body, targets = "v0 = Neg(x)", {}
    for i, (op_type, argument) in enumerate(steps):
        if op_type == "Reshape":
            targets[f"t{i}"] = argument
        body += f" v{i + 1} = " + (
            f"Reshape(v{i}, t{i})" if f"t{i}" in targets else f"Transpose<perm = {argument}>(v{i})"
        )
    assert_inferred(f"{body} y = Neg(v{len(steps)})", [2, 3, 4, 5], ["n", 3, 4, 5], **targets)


@pytest.mark.parametrize(
    ("body", "constants", "dims"),
    [
        ("y = Flatten<axis = 2>(x)", {}, ("n*c", "h")),
        ("y = Reshape(x, t)", {"t": [0, -1]}, ("n", "c*h")),
        ("y = Concat<axis = 1>(x, x)", {}, ("n", "2*c", "h")),
        ("y = Pad(x, p)", {"p": [0, 0, 1, 0, 0, 2]}, ("n", "c", "h + 3")),
        ("y = Tile(x, r)", {"r": [1, 3, 1]}, ("n", "3*c", "h")),
        ("y = Conv<pads = [1, 1]>(x, w)", {"w": np.ones((5, 3, 3), "f")}, ("n", 5, "h")),
        ("s = Shape(x) p = ReduceProd(s) y = Reshape(x, p)", {}, ("n*c*h",)),
        (
            "s = Shape(x) e = Equal(s, m) w = Where(e, m, s) y = Expand(o, w)",
            {"m": [-1], "o": np.float32(1)},
            ("n", "c", "h"),
        ),
        ("y = com.microsoft.FastGelu(x)", {}, ("n", "c", "h")),
    ],
)
def test_symbols_are_followed(body, constants, dims):
    assert assert_inferred(body, [2, 3, 4], **constants) == dims


def test_a_size_that_depends_on_the_data_is_reported():
    model = parse("g (float[n] x) => (int64[] y) { y = NonZero(x) }")
    assert ow.peak_memory(model, {"n": 3}).unknown == ("y",)
    onnx.checker.check_model(ow.infer_shapes(model))


@pytest.mark.parametrize(
    ("resizing", "expected"),
    [
        (
            "s = Shape<end = 2>(x) t = Concat<axis = 0>(s, new) y = Resize(x, , , t)",
            ["n", "c", 6, 2],
        ),
        ("y = Resize<axes = [-1, 2]>(x, , , new)", ["n", "c", 2, 6]),
        ('y = Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(x, , , new)', None),
    ],
)
def test_a_resize_has_the_sizes_that_it_is_told(resizing, expected):
    dims = assert_inferred(resizing, [2, 3, 4, 4], new=[6, 2])
    assert expected is None or list(dims) == expected


def test_repeat_interleave_as_the_older_exporter_writes_it():
    body = """c = Shape<start = 1>(x) each = Expand(repeats, c) most = ReduceMax<keepdims = 0>(each)
        steps = Range(zero, most, one) column = Unsqueeze(each, last) under = Less(steps, column)
        found = NonZero(under) places = Gather(found, zero) y = Gather<axis = 1>(x, places)"""
    given = {"repeats": [2, 0, 3], "zero": 0, "one": 1, "last": [-1]}
    assert list(assert_inferred(body, [2, 3], ["n", 3], **given)) == ["n", 5]


def test_a_concat_has_the_plainest_of_the_sizes_that_must_agree():
    body = "rest = Slice(x, one, end) moved = Pad(rest, pads) y = Concat<axis = 1>(moved, x)"
    given = {"one": [1], "end": [2**63 - 1], "pads": [0, 0, 1, 0]}
    assert list(assert_inferred(body, [4, 3], ["n", 3], **given)) == ["n", 6]
