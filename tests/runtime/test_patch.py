"""The sessions that other code creates become ours, by the patch or by `opwright run`."""

import subprocess
import sys

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime import InferenceSession as ImportedEarlier
from support.contracts import BEST, normal
from support.fusion import assert_close
from support.lowering import needs_vectors
from support.models import kernels_run, parse

import opwright as ow
from opwright.graph.source import read_source
from opwright.measure import minilm
from opwright.measure.optional import Unavailable
from opwright.measure.stock import open_stock

pytestmark = [needs_vectors, pytest.mark.filterwarnings("error:The model goes to ONNX Runtime")]
X, W = normal("float32", (3, 64), (64, 32))
MODEL = parse("g (float[n, 64] x) => (float[n, 32] y) { p = MatMul(x, w) y = Abs(p) }", w=W)
DATA, FEEDS = MODEL.SerializeToString(), {"x": X}


def test_the_patch_reaches_earlier_imports_and_subclasses_until_it_is_undone():
    class Mine(ImportedEarlier):
        def __init__(self, model):
            super().__init__(model, providers=["CPUExecutionProvider"])

        def run(self, x):
            return super().run(None, {"x": x})

    with ow.patch_onnxruntime():
        with ow.patch_onnxruntime(precision="int8"):
            assert ImportedEarlier(DATA).explain().where(kernel=f"gemm.i8.{BEST}")
        mine = Mine(DATA)
        with kernels_run() as calls:
            assert_close(mine.run(X), [np.abs(X @ W)])
        assert isinstance(mine, Mine) and calls == {f"gemm.f32.{BEST}": 1}
        assert not isinstance(open_stock(read_source(DATA), 1, "hosted"), ow.InferenceSession)
    assert type(ImportedEarlier(DATA)) is ImportedEarlier
    with pytest.raises(TypeError, match="unknown option 'threads'"):
        ow.patch_onnxruntime(threads=2)


def test_the_patch_looks_past_the_provider_that_libraries_pick_for_being_first():
    with ow.patch_onnxruntime():
        session = ort.InferenceSession(DATA, providers=ort.get_available_providers()[:1])
    with kernels_run() as calls:
        assert_close(session.run(None, FEEDS), [np.abs(X @ W)])
    assert calls == {f"gemm.f32.{BEST}": 1}


def test_the_command_runs_a_script_as_python_would(tmp_path):
    (tmp_path / "m.onnx").write_bytes(DATA)
    (tmp_path / "beside.py").write_text("")
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, beside, onnxruntime\n"
        "session = onnxruntime.InferenceSession(sys.argv[1])\n"
        "print(__name__, sys.argv[2:], session.explain()[0].kernel)\n"
        "raise ValueError('its own')"
    )
    command = [
        sys.executable,
        "-m",
        "opwright",
        "run",
        "--precision",
        "int8",
        script,
        tmp_path / "m.onnx",
        "--isa",
        "x",
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.stdout == f"__main__ ['--isa', 'x'] gemm.i8.{BEST}\n"
    assert result.returncode == 1 and "Traceback" in result.stderr


def test_fastembed_gives_its_own_results_on_our_kernels(minilm_folder):
    fastembed = pytest.importorskip("fastembed")

    def embed():
        name = "sentence-transformers/all-MiniLM-L6-v2"
        model = fastembed.TextEmbedding(name, specific_model_path=str(minilm_folder))
        return np.array(list(model.embed(["A short one.", "And one that is a little longer."])))

    with kernels_run() as calls, ow.patch_onnxruntime():
        ours = embed()
    assert calls[f"attention.f32.{BEST}"] == 6
    np.testing.assert_allclose(ours, embed(), atol=1e-6)


@pytest.fixture
def minilm_folder(tmp_path):
    try:
        return minilm.copy_to(tmp_path)
    except Unavailable as reason:
        pytest.skip(str(reason))
