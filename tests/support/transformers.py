"""The small transformers in tests/data/transformers."""

from pathlib import Path

import numpy as np
import onnx

from opwright.graph.host import loads_opset

FOLDER = Path(__file__).parent.parent / "data" / "transformers"
NAMES = sorted(
    path.stem for path in FOLDER.glob("*.onnx") if "op23" not in path.stem or loads_opset(23)
)
_PLACES = np.arange(70)
MASKS = {
    "right": np.array([[70], [9], [33]]) > _PLACES,
    "left": np.array([[0], [66], [20]]) <= _PLACES,
    "holes": np.random.default_rng(0).random((3, 70)) < 0.4,
    "one row empty": np.array([[5], [0], [70]]) > _PLACES,
    "all zero": np.zeros((2, 70)),
    "none": np.ones((1, 3)),
    "other values": np.array([[1, 2, 0, 1, 0, 0], [0, 1, 1, -1, 0, 3]]),
}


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


def feeds_with(name, mask):
    tokens = np.random.default_rng(0).integers(3, 50, mask.shape)
    given = {"input_ids": tokens, "attention_mask": mask}
    return {key: given[key].astype(x.dtype) for key, x in feeds_of(name).items()}
