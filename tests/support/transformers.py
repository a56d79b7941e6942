"""The small transformers in tests/data/transformers."""

from pathlib import Path

import numpy as np
import onnx

from opwright.graph.host import loads_opset

FOLDER = Path(__file__).parent.parent / "data" / "transformers"
NAMES = sorted(
    path.stem for path in FOLDER.glob("*.onnx") if "op23" not in path.stem or loads_opset(23)
)


def path_of(name):
    return FOLDER / f"{name}.onnx"


def feeds_of(name):
    stored = np.load(FOLDER / f"{name}.npz")
    return {
        info.name: stored[f"in_{info.name}"].astype(
            onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type)
        )
        for info in onnx.load(path_of(name)).graph.input
    }


def output_of(name):
    return np.load(FOLDER / f"{name}.npz")["out_0"]
