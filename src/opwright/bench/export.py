"""Writes a pretrained model as ONNX, with an input and what PyTorch makes of it."""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np

_SOURCES = {
    "whisper-tiny-encoder": ("openai/whisper-tiny", (1, 80, 3000)),
    "vit-base": ("google/vit-base-patch16-224", (1, 3, 224, 224)),
}


def export(name: str, folder: Path) -> None:
    torch, transformers = map(import_module, ("torch", "transformers"))
    repository, shape = _SOURCES[name]
    options = {"add_pooling_layer": False} if name == "vit-base" else {}
    model = transformers.AutoModel.from_pretrained(repository, **options).eval()
    model = model.encoder if name.endswith("encoder") else model
    x = np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")
    folder.mkdir()
    with torch.no_grad():
        given, path = torch.from_numpy(x), folder / "model.onnx"
        torch.onnx.export(model, (given,), path, input_names=["x"], opset_version=17, dynamo=False)
        with torch.autocast("cpu", torch.bfloat16):
            rounded = model(given)[0].float().numpy()
        y = model.double()(given.double())[0].numpy()
        np.savez(folder / "example.npz", x=x, y=y, rounded=rounded)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
