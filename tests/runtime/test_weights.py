"""Weights are found wherever a model keeps them, held once, and never another model's."""

import copy
import gc
import os
import pickle
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from support.contracts import BEST, assert_meets_contract, normal
from support.models import parse, stock_session
from support.processes import python

import opwright as ow
from opwright.graph.blobs import Blob
from opwright.graph.source import read_source

X, W, TABLE = normal("float32", (3, 96), (96, 96), (3000, 96))
EYE, ONES = np.eye(32, dtype="float32"), {"x": np.ones((1, 32), "float32")}
BODIES = {"direct": "y = MatMul(x, w)", "hosted": "p = MatMul(x, w) y = Abs(p)"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def doubling(body=BODIES["hosted"], factor=2):
    return parse(f"g (float[1, 32] x) => (float[1, 32] y) {{ {body} }}", w=factor * EYE)


def with_a_table():
    """Over a megabyte, with one weight for our kernels and one for ONNX Runtime's."""
    graph = "g (int64[n] i) => (float[n, 96] y) { e = Gather(table, i) y = MatMul(e, w) }"
    return parse(graph, table=TABLE, w=W)


def assert_looks_up(session):
    rows = np.array([2999, 0, 17])
    assert_meets_contract("MatMul", session.run(None, {"i": rows})[0], TABLE[rows], W)


@on_linux
@pytest.mark.parametrize("shift", range(4))
def test_a_table_is_not_copied_twice_wherever_it_starts(shift, tmp_path, monkeypatch):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("this file system has no files without a name")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model, path = with_a_table(), tmp_path / "model.onnx"
    model.producer_name = "x" * (1 + shift)
    onnx.save(model, path)
    copied, copy_to = [], Blob.copy_to
    monkeypatch.setattr(Blob, "copy_to", lambda *given: (copied.append(given[3]), copy_to(*given)))
    session = ow.Session(path)
    assert copied == [path.stat().st_size]
    assert list(tmp_path.iterdir()) == [path]
    path.write_bytes(b"")
    assert_looks_up(session)
    assert_looks_up(copy.copy(session))


@pytest.mark.parametrize("use", ["read by another node", "an output", "fed"])
def test_a_small_constant_that_our_node_copies_keeps_its_other_uses(use):
    scale, fed = normal("float32", (96,), (96,))
    inputs = "float[3, 96] x" + ", float[96] s" * (use == "fed")
    other = "s" if use == "an output" else "n"
    body = "p = LayerNormalization(x, s) y = Abs(p)" + " n = Identity(s)" * (other == "n")
    model = parse(f"g ({inputs}) => (float[3, 96] y, float[96] {other}) {{ {body} }}", s=scale)
    session = ow.Session(model)
    assert session.plan == "hosted" and any(row.kernel for row in session.explain())
    rows = np.float64(X) - X.mean(1, "float64", keepdims=True)
    rows /= np.sqrt((rows**2).mean(1, keepdims=True) + 1e-5)
    for feeds in [{}, {"s": fed}][: 1 + (use == "fed")]:
        y, s = session.run(None, {"x": X, **feeds})
        np.testing.assert_array_equal(s, feeds.get("s", scale))
        np.testing.assert_allclose(y, np.abs(rows * s), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("field", ["raw_data", "float_data"])
def test_an_outline_has_no_weights_and_loses_nothing(field):
    model = with_a_table()
    if field == "float_data":
        model.graph.initializer[0].CopyFrom(
            helper.make_tensor("table", 1, TABLE.shape, TABLE.ravel())
        )
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT
    assert read_source(model).outline().ByteSize() < 1000
    saved = {t.name: numpy_helper.to_array(t) for t in ow.expand(model).graph.initializer}
    assert (saved["table"] == TABLE).all() and (saved["w"] == W).all()
    assert_looks_up(ow.Session(model))


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(bytes(2_000_000))])
def test_a_live_session_its_copies_and_its_forks_outlive_the_file(tmp_path, spoil):
    onnx.save(with_a_table(), path := tmp_path / "model.onnx")
    session = ow.Session(path, threads=1)
    spoil(path)
    for each in (session, copy.copy(session), pickle.loads(pickle.dumps(session))):
        assert_looks_up(each)
    if (child := os.fork()) == 0:
        try:
            assert_looks_up(session)
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("writable", [True, False])
def test_no_temporary_file_is_left_or_needed(tmp_path, monkeypatch, writable):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if writable else tmp_path / "absent"))
    session = ow.Session(with_a_table())
    assert not list(tmp_path.iterdir())
    assert_looks_up(session)


def test_external_and_inner_weights_in_one_model(tmp_path):
    model = with_a_table()
    model.graph.node.append(helper.make_node("Gather", ["w", "first"], ["z"]))
    model.graph.initializer.append(numpy_helper.from_array(np.array(5), "first"))
    model.graph.output.append(helper.make_tensor_value_info("z", 1, None))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=100_000)
    session = ow.Session(tmp_path / "m.onnx")
    assert_looks_up(session)
    np.testing.assert_array_equal(session.run(["z"], {"i": [0]})[0], W[5])


PLACES = {
    "function": ("y = local.F(x)", "w = Constant<value = float {0}>() p = MatMul(x, w) y = Neg(p)"),
    "node": ("w = Constant<value = float {0}>() p = MatMul(x, w) y = Neg(p)", None),
    "subgraph": (
        """y = If(c) <then_branch = t () => (float[] a) {
            w = Constant<value = float {0}>() e = Abs(w) f = Abs(x) p = MatMul(x, w) a = Neg(p)
        }, else_branch = e () => (float[] b) { b = Neg(x) }>""",
        None,
    ),
}


def saved_with_a_constant(folder, place, weights):
    body, inner = PLACES[place]
    function = f'<domain: "local", opset_import: ["" : 20]> F (x) => (y) {{ {inner} }}'
    graph = f"g (float[3, 96] x, bool c = {{1}}) => (float[] y) {{ {body} }}"
    model = parse(graph, functions=function if inner else "")
    nodes = model.functions[0].node if inner else model.graph.node
    node = nodes[0].attribute[0].g.node[0] if place == "subgraph" else nodes[0]
    node.attribute[0].t.CopyFrom(numpy_helper.from_array(weights, "w"))
    folder.mkdir()
    how = {"location": "data", "size_threshold": 64, "convert_attribute": True}
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, **how)
    assert (folder / "m.onnx").stat().st_size < 1000
    return folder / "m.onnx"


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("disable", [(), ("gemm",)])
def test_external_constants_come_from_the_models_folder(tmp_path, monkeypatch, place, disable):
    path = saved_with_a_constant(tmp_path / "mine", place, W)
    monkeypatch.chdir(saved_with_a_constant(tmp_path / "other", place, 0 * W).parent)
    for model in (path, ow.optimize(path), ow.expand(path)):
        [result] = ow.Session(model, disable=disable).run(None, {"x": X})
        assert_meets_contract("MatMul", -result, X, W)


def saved_apart(folder):
    folder.mkdir(parents=True)
    onnx.save(with_a_table(), folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx"


@pytest.mark.parametrize("shared", [("m.onnx", "m.data"), ("m.data",), ("m.onnx",)])
def test_a_hub_cache_whose_blobs_link_on(tmp_path, shared):
    path = saved_apart(tmp_path / "models--a--b" / "snapshots" / "0123")
    for index, file in enumerate(list(path.parent.iterdir())):
        own, common = tmp_path / "models--a--b" / "blobs", tmp_path / "blobs" / f"a{index}"
        for folder in (own, common):
            folder.mkdir(parents=True, exist_ok=True)
        blob = file.rename(own / f"hash{index}")
        file.symlink_to(os.path.relpath(blob, file.parent))
        if file.name in shared:
            blob.symlink_to(os.path.relpath(blob.rename(common / blob.name), own))
    assert_looks_up(ow.Session(path))
    assert_looks_up(ow.Session(ow.optimize(path)))


def test_a_linked_model_does_not_open_the_way_to_any_file(tmp_path):
    path = saved_apart(tmp_path / "cache" / "snapshot")
    (tmp_path / "cache" / "blobs").mkdir()
    path.symlink_to(path.rename(tmp_path / "cache" / "blobs" / "hash"))
    data = path.with_suffix(".data")
    data.symlink_to(data.rename(tmp_path / "private"))
    with pytest.raises(ValueError, match="outside its folder"):
        ow.Session(path)


def test_a_data_file_with_two_hard_links(tmp_path):
    path = saved_apart(tmp_path / "model")
    os.link(path.with_suffix(".data"), tmp_path / "backup")
    assert_looks_up(ow.Session(path))
    assert_looks_up(ow.Session(ow.optimize(path)))


def test_the_model_that_onnxruntime_saves_has_its_own_weights(tmp_path):
    path = str(tmp_path / "ran.onnx")
    ow.Session(doubling(), configure=lambda o: setattr(o, "optimized_model_filepath", path))
    others = [ow.Session(doubling(factor=7)) for _ in range(3)]
    for session in (ow.Session(path), stock_session(path, library=True)):
        assert (session.run(None, ONES)[0] == 2).all()
    assert (others[0].run(None, ONES)[0] == 7).all()


@pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
def test_a_handle_in_a_file_finds_no_live_sessions_weights():
    live = ow.Session(doubling(factor=7))
    for handle in range(1, 30):
        saved = ow.optimize(doubling())
        saved.graph.node[0].attribute.append(helper.make_attribute("prepared", handle))
        with pytest.raises(Exception, match="not in this process"):
            stock_session(saved, library=True)
    with pytest.raises(ValueError, match="saved from inside a Session"):
        ow.Session(saved)
    assert (live.run(None, ONES)[0] == 7).all()


@pytest.mark.parametrize(
    "body",
    [
        *BODIES.values(),
        "t = Transpose(w) y = MatMul(x, t)",
        "n = Abs(w) s = Sum(x, n) y = ReduceMax(s)",
    ],
)
def test_an_initializer_that_configure_replaces(body):
    value = ort.OrtValue.ortvalue_from_numpy(5 * EYE)
    session = ow.Session(doubling(body), configure=lambda o: o.add_initializer("w", value))
    np.testing.assert_array_equal(
        session.run(None, ONES), stock_session(doubling(body, factor=5)).run(None, ONES)
    )


def test_external_data_that_configure_supplies():
    model, value = doubling(), ort.OrtValue.ortvalue_from_numpy(5 * EYE)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "absent")
    model.graph.initializer[0].ClearField("raw_data")
    session = ow.Session(model, configure=lambda o: o.add_external_initializers(["w"], [value]))
    assert (session.run(None, ONES)[0] == 5).all()
    assert "untouched" in session.explain()[0].reason


def many_readers(transposed):
    body = " ".join(
        f"t{i} = Transpose(w) x{i + 1} = MatMul(x{i}, t{i})"
        if transposed
        else f"x{i + 1} = MatMul(x{i}, w)"
        for i in range(48)
    )
    w = np.eye(2048, dtype="f")
    w[0, 0] = 0.1  # which no half type holds, and which meets a 0
    return parse(f"g (float[1, 2048] x0) => (float[] x48) {{ {body} }}", w=w)


@on_linux
@pytest.mark.skipif(BEST == "scalar", reason="this CPU has no vector kernels")
@pytest.mark.parametrize("transposed", [False, True])
def test_one_weight_with_many_readers_is_held_once(transposed):
    script = f"""
import numpy as np
import opwright as ow
from runtime.test_concurrency import resident
from runtime.test_weights import doubling, many_readers, stock_session
ow.Session(doubling())
model, x = many_readers({transposed}), np.arange(2048, dtype="f")[None]
saved = ow.optimize(model)
print(saved.ByteSize() / 2**24)
for open_model in (lambda: ow.Session(model), lambda: stock_session(saved, library=True)):
    before = resident()
    session = open_model()
    assert (session.run(None, {{"x0": x}})[0] == x).all()
    print((resident() - before) / 2**24)
    del session
"""
    file, ours, stock = map(float, python(script).split())
    # Stock ONNX Runtime keeps the model's bytes and the plain weight beside the packed one.
    assert file < 1.01 and ours < 1.25 and stock < 3.5


def is_zen_3_or_later():
    listing = Path("/proc/cpuinfo").read_text()
    return "AuthenticAMD" in listing and int(re.search(r"cpu family\s*: (\d+)", listing)[1]) >= 25


@on_linux
@pytest.mark.parametrize(("fraction", "share"), [(0.1, 1.25), (0.5, 0.75)], ids=["full", "half"])
def test_loading_never_holds_the_weights_twice(tmp_path, fraction, share):
    if share < 1 and (BEST == "scalar" or not is_zen_3_or_later()):
        pytest.skip("this CPU keeps all float32 weights as they are")
    body = " ".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Relu(p{i})" for i in range(24))
    weights = {f"w{i}": np.full((1024, 1024), i + fraction, "float32") for i in range(24)}
    onnx.save(
        parse(f"g (float[1, 1024] x0) => (float[] x24) {{ {body} }}", **weights),
        tmp_path / "m.onnx",
    )
    script = f"""
import re
import opwright as ow
from runtime.test_concurrency import resident
from runtime.test_weights import doubling
ow.Session(doubling())
before = resident()
session = ow.Session({str(tmp_path / "m.onnx")!r})
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) - before)
"""
    assert int(python(script)) < share * 24 * 2**22


@on_linux
def test_a_sessions_private_copy_goes_with_it():
    def open_files():
        return len(list(Path("/proc/self/fd").iterdir()))

    model = with_a_table()
    ow.Session(model)
    gc.collect()
    gc.disable()
    try:
        before = open_files()
        session = ow.Session(model)
        assert open_files() == before + 1
        del session
        assert open_files() == before
    finally:
        gc.enable()


def test_a_constant_node_that_configure_replaces():
    model = doubling("k = Constant<value = float[1] {2}>() s = Mul(w, k) y = MatMul(x, s)")
    value = ort.OrtValue.ortvalue_from_numpy(np.float32([5]))
    session = ow.Session(model, configure=lambda options: options.add_initializer("k", value))
    assert (session.run(None, ONES)[0] == 10).all()
