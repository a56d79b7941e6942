"""One plain spelling of each fusable pattern, for tests to vary."""

import numpy as np

from support.fusion import Snippet, floats, ints, random

GELU = Snippet(
    "z = Add(x, bias) scaled = Div(z, root_two) e = Erf(scaled) p = Add(e, one) "
    "m = Mul(z, p) y = Mul(m, half)",
    {"x": random(3, 8)},
    {"bias": random(8), "root_two": floats(2**0.5), "one": floats(1), "half": floats(0.5)},
)
BROADCAST = Snippet(
    "left = Unsqueeze(a, second) right = Unsqueeze(b, first) d = Sub(left, right) "
    "terms = Mul(d, d) y = ReduceSum <keepdims = 0> (terms, last)",
    {"a": random(5, 4), "b": random(7, 4)},
    {"first": ints(0), "second": ints(1), "last": ints(2), "two": floats(2)},
)
SCAN = Snippet(
    """state, columns = Scan <num_scan_inputs = 1, body = step
        (float[?, ?] queries, float[?] row) => (float[?, ?] next, float[?] column) {
            next = Identity(queries) d = Sub(queries, row)
            total = ReduceSumSquare <keepdims = 0> (d, last) column = Identity(total)
        }> (a, b)
    y = Transpose <perm = [1, 0]> (columns)""",
    {"a": random(5, 4)},
    {"b": random(7, 4), "last": ints(1)},
)
CENTRES = random(7, 4)
NORMS = np.square(CENTRES).sum(axis=1)
KMEANS = Snippet(
    "own = ReduceSumSquare(a, last) zeros = Mul(own, zero) "
    "dots = Gemm <alpha = -2.0, transB = 1> (a, centres, zeros) "
    "partial = Add(own, dots) y = Add(norms, partial)",
    {"a": random(5, 4)},
    {"centres": CENTRES, "norms": NORMS, "zero": floats([0]), "last": ints(1)},
)
TORCH_RIGHT = (
    "b2 = Pow(b, two) nb = ReduceSum(b2, last) right = Concat <axis = -1> (b, b_ones, nb) "
)
TORCH_CDIST = Snippet(
    "a2 = Pow(a, two) na = ReduceSum(a2, last) scaled = Mul(a, scale) "
    f"left = Concat <axis = -1> (scaled, na, a_ones) {TORCH_RIGHT}"
    "turned = Transpose(right) y = MatMul(left, turned)",
    {"a": random(5, 4), "b": random(7, 4)},
    {
        "two": floats(2),
        "scale": floats(-2),
        "last": ints(-1),
        "a_ones": np.ones((5, 1), "float32"),
        "b_ones": np.ones((7, 1), "float32"),
    },
)


def followed_by(snippet, nodes, **changes):
    """The snippet's result is renamed ``t``, for further nodes to read."""
    renamed = snippet.but((" y = ", " t = "))
    return renamed.but((renamed.nodes, f"{renamed.nodes} {nodes}"), **changes)


def also_returning(snippet, name):
    return snippet.but(outputs={**snippet.outputs, name: "float32"})
