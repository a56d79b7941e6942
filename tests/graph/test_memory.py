import sys

import numpy as np
import pytest
from support.contracts import normal
from support.exported import NAMES, feeds_of, path_of
from support.memory import resident_bytes
from support.models import parse

import opwright as ow

CDIST = parse(
    "g (float[m, 32] a, float[k, 32] b) => (float[m, k] y) { y = com.microsoft.CDist(a, b) }"
)


def test_tensors_live_until_their_last_reader():
    model = parse(
        """g (float[n] x) => (float[n] kept, double[n] y) {
            kept = Mul(x, w)
            a = Neg(kept)
            b = Neg(a)
            c = Add(a, b)
            y = Cast<to = 11>(c)
        }""",
        w=np.ones(1, "float32"),
    )
    estimate = ow.peak_memory(model, {"n": 25})
    assert [row.live_bytes for row in estimate] == [204, 304, 404, 504, 504]
    assert (estimate.peak_bytes, estimate.weight_bytes, estimate.input_bytes) == (504, 4, 100)
    assert estimate.unknown == ()


def test_shows_the_tensor_that_fusion_removes():
    expanded, dims = ow.expand(CDIST), {"m": 100, "k": 50}
    assert ow.peak_memory(expanded, dims).where(op_type="Sub")[0].output_bytes == 100 * 50 * 32 * 4
    fused = ow.peak_memory(ow.fuse(expanded).model, dims)
    assert fused.peak_bytes == 4 * (150 * 32 + 100 * 50)
    assert fused[0].scratch_bytes == 0 < fused.worker_bytes


def test_sizes_that_depend_on_the_data_are_owned_up_to():
    estimate = ow.peak_memory(parse("g (float[9] x) => (int64[1, ?] y) { y = NonZero(x) }"))
    assert estimate.unknown == ("y",)
    assert "lower bound" in repr(estimate)


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"m": 1}, r"input 'b' has shape \[k, 32\]"),
        ({"batch": 1}, r"'batch'.*\['k', 'm'\]"),
        ({"m": -1}, "negative"),
        ({"a": [1, 2, 3]}, r"is \[m, 32\], not \[1, 2, 3\]"),
        ({"a": [2, 32], "m": 3}, "both 2 and 3"),
    ],
)
def test_bad_dims(dims, message):
    with pytest.raises(ValueError, match=message):
        ow.peak_memory(CDIST, dims)


@pytest.mark.parametrize("name", NAMES)
def test_exported_models(name):
    feeds = feeds_of(name)
    estimate = ow.peak_memory(path_of(name), {n: array.shape for n, array in feeds.items()})
    assert estimate.peak_bytes > estimate.input_bytes == sum(a.nbytes for a in feeds.values())


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("expanded", "points"), [(False, 6000), (True, 1000)])
def test_the_estimate_is_near_the_measured_peak(expanded, points, tmp_path):
    model = ow.expand(CDIST) if expanded else CDIST
    feeds = dict(zip("ab", normal("float32", (points, 32), (points, 32)), strict=True))
    fusions = ow.operators().where(op_type="CDist")[0].fusions
    before, peak = resident_bytes(tmp_path, model, feeds, arena=False, disable=fusions)
    estimate = ow.peak_memory(model, {"m": points, "k": points})
    assert peak - before == pytest.approx(estimate.peak_bytes - estimate.input_bytes, rel=0.1)


def test_a_kernels_workspace_is_counted():
    g = ow.GraphBuilder()
    queries, points = g.input("a", "float32", [2, 64]), g.input("b", "float32", [10**6, 64])
    distances, _ = g.NearestNeighbors(queries, points, k=10, domain="ai.opwright")
    g.output(distances, "y")
    [row] = ow.peak_memory(g.model())
    # Each further thread keeps its own 10 nearest, an index and a distance each, for both queries.
    assert row.scratch_bytes == (ow.cpu_info().threads - 1) * 2 * 10 * (8 + 4)
