import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import exported
from support.models import parse, stock_session

import opwright as ow
from opwright import bench
from opwright.cli import commands, main, model_files

KNN = "skl_knn_classifier_latlon_cdist_float32"
X = np.random.default_rng(0).standard_normal((2, 32)).astype("float32")
POINTS = np.random.default_rng(1).standard_normal((40, 32)).astype("float32")
TINY = "bench cdist --case 7x33x17-sqeuclidean --dtype float32 --repeat 2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working folder, with a model whose weights are in a file of their own."""
    monkeypatch.chdir(tmp_path)
    model = parse(
        "g (float[n, 32] x) => (float[n, 40] y) { y = com.microsoft.CDist(x, points) }",
        points=POINTS,
    )
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.data")
    return tmp_path


@pytest.fixture
def opwright(capsys):
    def call(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == (status != 0)
        return out + err

    return call


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def assert_runs_in_onnxruntime(path):
    assert "ai.opwright" in {node.domain for node in onnx.load(path).graph.node}
    [distances] = stock_session(path, library=True).run(None, {"x": X})
    exact = ((X[:, None].astype("float64") - POINTS) ** 2).sum(axis=-1)
    np.testing.assert_allclose(distances, exact, rtol=1e-5)


def test_demo(opwright):
    lines = [line.split() for line in opwright("demo --plot demo.png").splitlines()]
    neighbours = {words[1]: words[2:] for words in lines if words[:1] == ["neighbour"]}
    assert neighbours["opwright"] == ["identical"]
    assert neighbours["onnxruntime"][-1] == "differ"
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")


def test_info(opwright):
    assert f"cdist.f32.{ow.cpu_info().isas[-1].removesuffix('_bf16')}" in opwright("info")


def test_explain(opwright):
    assert "cdist.f32.scalar" in opwright("explain m.onnx --isa scalar")
    assert "loses accuracy" in opwright("explain m.onnx --disable simd --disable scalar")


def test_compare(opwright):
    text = opwright("compare m.onnx --dim n=3 --threads 2 --repeat 4 --json r.json --plot r.svg")
    assert "made up (n=3)" in text
    result = json.loads(Path("r.json").read_text())
    assert (result["model"], result["environment"]["threads"]) == ("m.onnx", 2)
    assert len(result["timings"]["onnxruntime"]["samples"]) == 4
    assert result["outputs"][0]["difference"]["values"] == 3 * 40
    assert "<svg" in Path("r.svg").read_text()


def test_compare_reads_test_data(opwright):
    path = exported.path_of(KNN)
    line = shlex.join(["compare", str(path), "--inputs", str(path.with_suffix(".npz"))])
    assert "of 200 differ" in opwright(f"{line} --repeat 1")


@pytest.mark.parametrize("stored", [ml_dtypes.bfloat16, "float32"])
def test_compare_reads_bfloat16_and_strings(opwright, stored):
    graph = """g (bfloat16[2] x, string[1] s) => (float[2] y, string[1] t)
               { y = Cast<to=1>(x)  t = Identity(s) }"""
    onnx.save(parse(graph), "b.onnx")
    np.savez("in.npz", x=np.array([1, 2], stored), s=["word"])
    assert commands.read_inputs("in.npz", "b.onnx")["x"].tolist() == [1, 2]
    assert "opwright" in opwright("compare b.onnx --inputs in.npz --repeat 1")


@pytest.mark.parametrize("destination", ["-o out.onnx", "out.onnx"])
def test_optimize(opwright, folder, destination):
    before = contents(folder)
    opwright(f"optimize m.onnx {destination}")
    assert contents(folder) == {**before, "out.onnx": Path("out.onnx").read_bytes()}
    assert_runs_in_onnxruntime("out.onnx")


def test_optimize_keeps_large_weights_beside_the_model(opwright, monkeypatch):
    monkeypatch.setattr(model_files, "MOST_EMBEDDED_BYTES", 100)
    Path("elsewhere").mkdir()
    for _ in range(2):
        opwright("optimize m.onnx elsewhere/out.onnx")
    Path("w.data").unlink()
    assert contents(Path("elsewhere")).keys() == {"out.onnx", "out.onnx.data"}
    assert_runs_in_onnxruntime("elsewhere/out.onnx")


def test_new_weights_never_replace_the_inputs(opwright, folder, monkeypatch):
    monkeypatch.setattr(model_files, "MOST_EMBEDDED_BYTES", 100)
    before = contents(folder)
    assert "would overwrite 'w.data'" in opwright("optimize m.onnx w", 1)
    assert contents(folder) == before


@pytest.mark.parametrize("limit", [100, 10**9])
@pytest.mark.parametrize("older", [(), ("out.onnx", "out.onnx.data")])
def test_a_full_disk_leaves_everything_as_it_was(opwright, folder, monkeypatch, limit, older):
    def fail(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    for name in older:
        Path(name).write_text("older")
    before = contents(folder)
    monkeypatch.setattr(model_files, "MOST_EMBEDDED_BYTES", limit)
    monkeypatch.setattr(Path, "write_bytes", fail)
    assert "No space left" in opwright("optimize m.onnx out.onnx", 1)
    assert contents(folder) == before


def test_bench(opwright, folder):
    opwright(f"{TINY} --profile-runs 2 --output old.json --plot old.pdf")
    assert len(bench.load_report("old.json").rows) == 1
    text = Path("old.json").read_text()
    assert not any(str(path) in text for path in (folder, Path(ow.__file__).parent, sys.prefix))
    assert Path("old.pdf").read_bytes().startswith(b"%PDF")
    assert "over 1 of 1 cases" in opwright(f"{TINY} --baseline old.json")
    assert "chain-146" in opwright("bench all --list")


def test_enforce_fails_on_a_mismatch_and_still_saves(opwright):
    assert "WRONG" in opwright(f"{TINY} --rtol 0 --atol 0")
    text = opwright(f"{TINY} --rtol 0 --atol 0 --enforce --output r.json", 1)
    assert "FAILED cdist 7x33x17-sqeuclidean float32" in text
    assert bench.load_report("r.json").rows[0].faults


def test_enforce_passes_a_good_report_and_fails_an_empty_one(opwright, monkeypatch, without_models):
    saved = bench.load_report(exported.FOLDER.parent / "benchmark-format-1.json")
    with monkeypatch.context() as patch:
        patch.setattr(commands, "run", lambda *selection, **settings: saved)
        assert "FAILED" not in opwright("bench all --enforce")
    assert "every case was skipped" in opwright("bench models --enforce", 1)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "required: command"),
        ("frob", 2, "invalid choice"),
        ("explain absent.onnx", 1, "No such file"),
        ("explain .", 1, "Is a directory"),
        ("explain empty", 1, "is empty"),
        ("compare text", 1, "not an ONNX model"),
        ("explain m.onnx --isa mmx", 1, "mmx"),
        ("explain m.onnx --disable nothing", 1, "the known names are"),
        ("compare m.onnx --dim n", 2, "NAME=N"),
        ("compare m.onnx --dim n=-1", 2, "NAME=N"),
        ("compare m.onnx --dim m=1", 1, "no dimension 'm'"),
        ("compare m.onnx --dim n=1000000000000000", 1, "out of memory"),
        ("compare m.onnx --threads 0", 1, "threads must be"),
        ("compare m.onnx --repeat 0", 1, "repeat must be"),
        ("compare m.onnx --inputs absent.npz", 1, "No such file"),
        ("compare m.onnx --inputs text", 1, "not an .npz"),
        ("compare m.onnx --inputs objects.npz", 1, "Python objects"),
        ("compare m.onnx --inputs unnamed.npz", 1, "missing inputs ['x']"),
        ("compare m.onnx --inputs huge.npz", 1, "holds 16777217"),
        ("compare m.onnx --json absent/r.json", 1, "folder does not exist"),
        ("compare m.onnx --json .", 1, "names a folder"),
        ("compare m.onnx --json w.data", 1, "would overwrite"),
        ("compare m.onnx --inputs wide.npz --json wide.npz", 1, "would overwrite"),
        ("compare m.onnx --json r.png --plot r.png", 1, "would overwrite"),
        ("compare m.onnx --plot r.txt", 1, ".png"),
        ("optimize m.onnx", 2, "name one file"),
        ("optimize m.onnx a.onnx -o b.onnx", 2, "name one file"),
        ("optimize m.onnx ./m.onnx", 1, "would overwrite"),
        ("optimize m.onnx soft", 1, "would overwrite"),
        ("optimize soft m.onnx", 1, "would overwrite"),
        ("optimize m.onnx hard", 1, "would overwrite"),
        ("optimize m.onnx w.data", 1, "would overwrite"),
        ("optimize m.onnx new/", 1, "names a folder"),
        ("optimize m.onnx loop", 1, "symbolic links"),
        ("bench frob", 1, "there are activation, append-heads, attention"),
        ("bench cdist --case frob", 1, "no case matches 'frob'"),
        ("bench cdist --dtype float16", 1, "there are float32, float64"),
        ("bench cdist --cpus 3-1", 2, "list of CPUs"),
        ("bench cdist --cpus 60000", 1, "CPUs"),
        ("bench cdist --rtol nan", 1, "rtol must be"),
        ("bench cdist --seed -1", 1, "seed must be"),
        ("bench all --baseline text", 1, "not JSON"),
        ("bench all --baseline text --output text", 1, "would overwrite"),
        ("bench all --output absent/r.json", 1, "folder does not exist"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(opwright, folder, line, status, message):
    Path("empty").touch()
    Path("text").write_text("hello")
    Path("soft").symlink_to("m.onnx")
    Path("loop").symlink_to("loop")
    Path("hard").hardlink_to("m.onnx")
    np.savez("objects.npz", x=np.array([None]))
    np.savez("unnamed.npz", X)
    np.savez("wide.npz", x=X.astype("float64"))
    np.savez("huge.npz", x=np.full(X.shape, 2**24 + 1))
    before, usage = contents(folder), ow.kernel_usage()
    assert message in opwright(line, status)
    assert (contents(folder), ow.kernel_usage()) == (before, usage)


def test_ctrl_c():
    child = subprocess.Popen(
        [sys.executable, "-m", "opwright", "demo"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONIOENCODING": "ascii"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    child.stdout.readline()
    child.send_signal(signal.SIGINT)
    assert child.communicate(timeout=60)[1] == b"opwright: interrupted\n"
    assert child.returncode == 130


@pytest.mark.parametrize("file", ["in.npz", "in.npy", "in.pb", "data/input_0.pb"])
def test_inputs_as_numpy_and_onnx_save_them(opwright, file):
    Path("data").mkdir()
    wide = X.astype("float64")
    if file.endswith(".pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(wide), file)
    else:
        np.savez(file, x=wide) if file.endswith("z") else np.save(file, wide)
    given = file.removesuffix("/input_0.pb")
    np.testing.assert_array_equal(commands.read_inputs(given, "m.onnx")["x"], X, strict=True)
    printed = opwright(f"compare m.onnx --inputs {given} --repeat 1")
    assert "'x' was converted from float64 to float32" in printed


@pytest.mark.parametrize(
    ("declared", "stored", "kept"),
    [
        ("int64", np.int32([1, -2]), True),
        ("int32", np.int64([1, -2]), True),
        ("int64", np.float64([1, -2]), True),
        ("bool", np.int64([1, 0]), True),
        ("int32", np.int64([1, 2**31]), False),
        ("uint64", np.int64([1, -2]), False),
        ("int64", np.float64([1, 2.5]), False),
        ("int64", np.float64([1, np.nan]), False),
        ("bool", np.int64([1, 2]), False),
    ],
)
def test_inputs_are_refused_only_where_an_integer_would_change(opwright, declared, stored, kept):
    onnx.save(parse(f"g ({declared}[2] i) => ({declared}[2] j) {{ j = Identity(i) }}"), "i.onnx")
    np.save("i.npy", stored)
    printed = opwright("compare i.onnx --inputs i.npy --repeat 1", status=int(not kept))
    assert (f"to {declared}" if kept else f"holds {stored[1]}") in printed


def test_a_lone_array_does_not_feed_two_inputs(opwright):
    onnx.save(parse("g (float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }"), "two.onnx")
    np.save("lone.npy", X[0, :2])
    assert "which of the inputs ['a', 'b']" in opwright("compare two.onnx --inputs lone.npy", 1)
