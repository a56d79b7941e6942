"""precision="fp16" and "bf16" on whole models."""

import numpy as np
import pytest
from support import transformers
from support.contracts import BEST, ISAS, normal
from support.lowering import needs_vectors
from support.models import kernels_run, parse, stock_session

import opwright as ow

pytestmark = needs_vectors
LOOKUP = "g (int64[n] i) => (float[n, 32] y) { e = Gather(table, i) y = MatMul(e, w) }"
TABLE, W = normal("float32", (9000, 32), (32, 32))
ROWS = {"i": np.array([8999, 0, 17])}


def test_fp16_rounds_the_weights_and_nothing_else():
    model = parse(LOOKUP, table=TABLE, w=W)
    table, w = (x.astype("float16").astype("float64") for x in (TABLE, W))
    session, saved = ow.Session(model, precision="fp16"), ow.optimize(model, precision="fp16")
    assert "stores 2 weight tensors in float16" in repr(session.explain())
    assert saved.ByteSize() < 0.51 * model.ByteSize()
    for runner in (session, stock_session(saved, library=True), ow.Session(saved)):
        with kernels_run() as calls:
            [y] = runner.run(None, ROWS)
        assert (y.dtype, calls) == (np.float32, {f"gemm.f16.{BEST}": 1})
        np.testing.assert_allclose(y, table[ROWS["i"]] @ w, atol=1e-5)


@pytest.mark.parametrize("factor", [1e6, 1e-7])
def test_fp16_leaves_weights_that_it_would_ruin(factor):
    session = ow.Session(parse(LOOKUP, table=TABLE, w=W * np.float32(factor)), precision="fp16")
    assert "1 stay float32" in repr(session.explain())
    np.testing.assert_allclose(session.run(None, ROWS)[0] / factor, TABLE[ROWS["i"]] @ W, atol=0.01)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", [n for n in transformers.NAMES if "int8" not in n])
def test_transformers_stay_close(name, precision):
    session = ow.Session(transformers.path_of(name), precision=precision)
    result, expected = (
        session.run(None, transformers.feeds_of(name))[0],
        transformers.output_of(name),
    )
    share = 3e-3 if precision == "fp16" else 3e-2
    np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.abs(expected).max())


@pytest.mark.skipif("avx512_bf16" not in ISAS, reason="needs bfloat16 hardware")
@pytest.mark.parametrize("padding", ["keep", "skip"])
@pytest.mark.parametrize(
    ("name", "count"),  # BERT also adds its norms' results, so those stay float32
    [("bert_sdpa_legacy_op17", 6), ("gpt2_sdpa_dynamo_op20", 10), ("llama_sdpa_legacy_op17", 8)],
)
def test_values_pass_as_bfloat16_only_where_no_bit_changes(name, count, padding):
    path, feeds = transformers.path_of(name), transformers.feeds_of(name)
    narrow, wide = (
        ow.Session(path, precision="bf16", padding=padding, disable=d)
        for d in ([], ["bf16_values"])
    )
    assert f"{count} values pass between our nodes as bfloat16" in repr(narrow.explain())
    np.testing.assert_array_equal(narrow.run(None, feeds)[0], wide.run(None, feeds)[0], strict=True)
