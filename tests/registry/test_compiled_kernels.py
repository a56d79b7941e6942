import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from IPython.core.interactiveshell import InteractiveShell

import opwright as ow
from opwright import lab
from opwright.extending.compiler import CompileError

SOURCE = """
void shapes(const Call& call) {
  require(call.input(1).size == call.input(0).width, "give one weight for each column");
}

void run(const Call& call) {
  const auto x = call.input(0), weights = call.input(1);
  const auto y = call.output(0);
  const V shift = V::broadcast(call.number("isa"));
  call.for_rows(x.rows, x.width, [&](int64_t row) {
    require(x.row(row)[0] != 13, "unlucky");
    for_lanes(x.width, [&](auto at) {
      at.store(mul_add(at.load(x.row(row)), at.load(weights.data), shift), y.row(row));
    });
  });
}
"""
X = np.random.default_rng(0).standard_normal((700, 131), "float32")
WEIGHTS = X[0].copy()


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a cache; $(of) 'kernels'")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        yield folder / "opwright" / "kernels"


@pytest.fixture(autouse=True)
def operator():
    with ow.register_operator(
        "Scaled",
        "test.cpp",
        # The attribute has the name of one of ours.
        schema={"inputs": ["X", "W"], "outputs": ["Y"], "attributes": {"isa": 0.5}},
        shape_rule=lambda context: context.shape(0),
        reference=lambda x, w, isa: x * w + isa,
        decomposition=lambda g, x, w, isa: g.Add(g.Mul(x, w), isa),
        fusions={"scaled": lambda op, x, w, *, isa: op.Add(op.Mul(x, w), isa)},
    ):
        yield


def model(dtype="float32", inside=True, spelled_out=False):
    g = ow.GraphBuilder()
    x, weights = g.input("x", dtype, ["n", "width"]), WEIGHTS.astype(dtype)
    x = g.Neg(g.Sin(x)) if inside else x
    y = g.Add(g.Mul(x, weights), 2) if spelled_out else g.Scaled(x, weights, isa=2.0)
    g.output(g.Abs(y) if inside else y, "y")
    return g.model()


def kernels_of(session, x=X):
    before = ow.kernel_usage()
    [y] = session.run(None, {"x": x})
    np.testing.assert_allclose(y, np.abs(2 - np.sin(x.astype("f8")) * WEIGHTS), atol=2e-6)
    return [name.rpartition(".")[0] for name in ow.kernel_usage() - before]


def test_it_runs_inside_onnxruntime_with_no_cut():
    ow.compile_kernel("Scaled", SOURCE, dtypes=["float32", "float64"])
    for session in (ow.Session(model(), 2), ow.Session(model(spelled_out=True))):
        assert (session.plan, kernels_of(session)) == ("hosted", ["scaled.f32"])
        [row] = session.explain().where(route="native")
        assert row.op_type == "Scaled" and row.kernel in ow.kernel_usage()
    assert kernels_of(ow.Session(model("float64")), X.astype("f8")) == ["scaled.f64"]
    assert kernels_of(ow.InferenceSession(model().SerializeToString())) == ["scaled.f32"]
    assert kernels_of(pickle.loads(pickle.dumps(session))) == ["scaled.f32"]
    assert kernels_of(ow.Session(model(), disable=["compiled"])) == []
    assert ow.trace(model(), {"x": X}).worst.own_error < 1e-6


@pytest.mark.parametrize("inside", [True, False])
def test_a_profile_shows_it(inside):
    ow.compile_kernel("Scaled", SOURCE)
    rows = lab.profile(model(inside=inside), {"x": X}).nodes["opwright"]
    assert [row.kernel[:10] for row in rows.where(route="native")] == ["scaled.f32"]


def test_it_runs_on_several_threads():
    counted = SOURCE.replace('require(x.row(row)[0] != 13, "unlucky");', "meet();")
    meeting = """
    #include <chrono>
    #include <thread>
    std::atomic<int> arrived;
    void meet() {
      thread_local const int place = ++arrived;
      for (int i = 0; place == 1 && arrived < 2; ++i) {
        require(i < 30000, "no second thread came");
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    }"""
    ow.compile_kernel("Scaled", meeting + counted)
    assert kernels_of(ow.Session(model(), 2)) == ["scaled.f32"]


def test_a_saved_model_has_the_decomposition_and_no_model_can_name_a_kernel():
    ow.compile_kernel("Scaled", SOURCE)
    assert kernels_of(ort.InferenceSession(ow.optimize(model()).SerializeToString())) == []
    forged = model(inside=False)
    forged.opset_import.add(domain="ai.opwright", version=1)
    node = forged.graph.node[-1]
    node.domain, node.op_type = "ai.opwright", "CompiledKernel"
    node.attribute[0].CopyFrom(onnx.helper.make_attribute("kernel", 1 << 40))
    options = ort.SessionOptions()
    options.register_custom_ops_library(ow.library_path())
    with pytest.raises(Exception, match="compiled in another process"):
        ort.InferenceSession(forged.SerializeToString(), options)


@pytest.mark.parametrize("inside", [True, False])
def test_its_own_checks_become_errors(inside):
    kernel = ow.compile_kernel("Scaled", SOURCE)
    with pytest.raises(ValueError, match="one weight for each column"):
        ow.Session(model(inside=inside)).run(None, {"x": X[:, :5]})
    with pytest.raises(ValueError, match="unlucky"):
        kernel(np.full_like(X, 13), WEIGHTS)
    with pytest.raises(ValueError, match="input that the node does not have"):
        kernel(X)
    with pytest.raises(TypeError, match="compiled for float32"):
        kernel(X.astype("f8"), WEIGHTS)


def test_compiling_again_replaces_it_for_new_sessions():
    ow.compile_kernel("Scaled", SOURCE)
    earlier = ow.Session(model(inside=False))
    with ow.compile_kernel("Scaled", SOURCE.replace('call.number("isa")', "7")) as wrong:
        later = ow.Session(model(inside=False))
        assert [s.run(None, {"x": 0 * X})[0].max() for s in (earlier, later)] == [2, 7]
        with pytest.raises(AssertionError, match="91700 of 91700 values of output 0 are wrong"):
            wrong.check(X, WEIGHTS)
    assert not ow.Session(model()).explain().where(route="native")


def test_the_check_passes_a_right_kernel_and_finds_what_is_left_unwritten():
    [row] = ow.compile_kernel("Scaled", SOURCE).check(X, WEIGHTS, isa=3)
    assert 0 < row.error < 1e-6
    lazy = ow.compile_kernel("Scaled", SOURCE.replace("for_rows(x.rows", "for_rows(x.rows - 1"))
    with pytest.raises(AssertionError, match=r"131 of 91700 .* at \[699, 0\] it is nan"):
        lazy.check(X, WEIGHTS)


def test_several_outputs_with_shapes_of_their_own():
    source = """
    void shapes(const Call& call) { call.set_shape(1, {call.input(0).rows}); }
    void run(const Call& call) {
      const auto x = call.input(0);
      std::copy_n(x.data, x.size, call.output(0).data);
      std::fill_n(call.output(1).data, x.rows, call.text("word").size());
    }"""
    schema = {"inputs": ["X"], "outputs": ["Y", "N"], "attributes": {"word": "four"}}
    with ow.register_operator("Pair", "test.cpp", schema=schema):
        ow.compile_kernel("Pair", source)
        g = ow.GraphBuilder()
        g.output(g.Neg(g.node("Pair", g.input("x", "float32", [3, 2]), outputs=2)[1]))
        assert ow.Session(g.model()).run(None, {"x": X[:3, :2]})[0].tolist() == [-4] * 3


def test_the_cache_spares_the_compiler_and_mends_itself(cache, monkeypatch):
    ow.compile_kernel("Scaled", SOURCE)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", None)
        ow.compile_kernel("Scaled", SOURCE).check(X, WEIGHTS)
    script = """
import numpy as np, opwright as ow
ow.register_operator("Nothing", "test.cpp", schema={"inputs": ["X"], "outputs": ["Y"]})
kernel = ow.compile_kernel("Nothing", "void run(const Call& c) { *c.output(0).data = 5; }")
print(kernel(np.float32(0)))
"""
    before = set(cache.iterdir())
    for _ in range(2):
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "5.0\n"
        [library] = (path for path in set(cache.iterdir()) - before if path.suffix != ".sha256")
        library.write_bytes(library.read_bytes()[:5000])


def test_the_magic_numbers_errors_as_the_cell_does():
    shell = InteractiveShell()
    ow.load_ipython_extension(shell)
    shell.run_cell_magic("kernel", "Scaled --name mine", SOURCE)
    assert shell.user_ns["mine"].check(X, WEIGHTS)
    with pytest.raises(CompileError, match=r"cell.cpp:3:\d+: error: .*oops"):
        shell.run_cell_magic("kernel", "Scaled", "void run(const Call&) {\n  oops();\n}")


def test_mistakes_get_a_sentence(monkeypatch):
    with pytest.raises(CompileError, match=r"must define void run\(const Call& call\)"):
        ow.compile_kernel("Scaled", "")
    with pytest.raises(ValueError, match="call register_operator first"):
        ow.compile_kernel("CDist", SOURCE)
    with pytest.raises(TypeError, match="float32 or float64"):
        ow.compile_kernel("Scaled", SOURCE, dtypes="float16")
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(
        CompileError, match=r"^compile_kernel needs a C\+\+20 compiler[^\n]*found.$"
    ):
        ow.compile_kernel("Scaled", SOURCE)
    assert ow.Session(model()).plan == "hosted"
