"""What precision="int8" costs on a reranker, DistilBERT, ViT and distilgpt2, against float32.

It needs torch and transformers, and downloads the models.
"""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from sklearn.datasets import load_sample_images

import opwright as ow
from opwright.measure.minilm import sentences


class Logits(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


def both(model: Any, inputs: Mapping[str, Any], **options: Any) -> list[Any]:
    """The logits in float32 and in int8."""
    feeds, names = {name: x.numpy() for name, x in inputs.items()}, list(inputs)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder, "model.onnx")
        torch.onnx.export(
            Logits(model, names).eval(),
            tuple(inputs.values()),
            path,
            input_names=names,
            opset_version=17,
            dynamo=False,
        )
        return [
            ow.Session(path, precision=p, **options).run(None, feeds)[0] for p in ("exact", "int8")
        ]


def report(name: str, exact: Any, rounded: Any) -> None:
    """Each row holds the scores of some candidates."""
    same = (exact.argmax(-1) == rounded.argmax(-1)).sum()
    first, second = (x - x.mean(-1, keepdims=True) for x in (exact, rounded))
    error = np.linalg.norm(first - second) / np.linalg.norm(first)
    print(f"{name}: the same first choice in {same} of {len(exact)}; logits off by {error:.1%}")


def encoded(repository: str, *texts: list[str]) -> Any:
    tokenizer = hf.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer(*texts, padding=True, return_tensors="pt")


def main() -> None:
    texts, classifier = sentences(), hf.AutoModelForSequenceClassification.from_pretrained

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    queries = [" ".join(text.split()[1:5]) for text in texts]
    pairs = [
        (query, texts[(i + j) % len(texts)]) for i, query in enumerate(queries) for j in range(8)
    ]
    scores = both(classifier(name), encoded(name, *map(list, zip(*pairs, strict=True))))
    report(name, *(x.reshape(len(queries), -1) for x in scores))

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    inputs = encoded(name, texts)
    report(name, *both(classifier(name), {k: inputs[k] for k in ("input_ids", "attention_mask")}))

    name = "google/vit-base-patch16-224"
    corners = [(top, left) for top in (0, 200) for left in range(0, 400, 50)]
    crops = [
        photo[y : y + 224, x : x + 224] for photo in load_sample_images().images for y, x in corners
    ]
    pixels = torch.from_numpy(np.stack(crops).transpose(0, 3, 1, 2) / 127.5 - 1).float()
    report(
        name,
        *both(hf.AutoModelForImageClassification.from_pretrained(name), {"pixel_values": pixels}),
    )

    name = "distilbert/distilgpt2"
    inputs = encoded(name, texts)
    model = hf.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    for kept in ([], ["/model/lm_head/MatMul"]):
        logits = both(model, inputs, keep_exact=kept)
        report(
            f"{name}, keep_exact={kept}",
            *(x[inputs["attention_mask"].numpy() == 1] for x in logits),
        )


if __name__ == "__main__":
    main()
