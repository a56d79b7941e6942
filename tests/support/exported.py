"""The real exported models in tests/data, with their feeds and right answers."""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent.parent / "data" / "models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.onnx"))
# As a share of the largest expected value.
TOLERANCES = {"float32": 1e-5, "float64": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}


def path_of(name):
    return FOLDER / f"{name}.onnx"


def feeds_of(name):
    dtype = name.rpartition("_")[2]
    with np.load(FOLDER / f"{name}.npz") as stored:
        return {key[3:]: stored[key].astype(dtype) for key in stored if key.startswith("in_")}


def assert_stored_outputs(name, outputs):
    with np.load(FOLDER / f"{name}.npz") as stored:
        expected = [stored[key] for key in sorted(stored) if key.startswith("out_")]
    assert len(outputs) == len(expected)
    for got, want in zip(outputs, expected, strict=True):
        if isinstance(got, list):  # a ZipMap
            got = np.array([list(row.values()) for row in got])
        assert got.shape == want.shape
        if got.dtype.kind in "iu":
            np.testing.assert_array_equal(got, want)
        else:
            tolerance = TOLERANCES[name.rpartition("_")[2]] * np.abs(want).max()
            np.testing.assert_allclose(got.astype("float64"), want, rtol=0, atol=tolerance)
