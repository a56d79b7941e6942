"""Built-in models that show speed and accuracy with nothing to download."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx.helper import make_node

from opwright.domains.ai_opwright.nearest_neighbors import reference as knn
from opwright.domains.com_microsoft.bias_gelu import reference as bias_gelu
from opwright.domains.standard.gemm import reference as gemm
from opwright.measure.comparison import Comparison, compare
from opwright.measure.small_models import make_model

_PARIS = (48.8566, 2.3522)


def demo(threads: int | None = 1, progress: bool | None = None) -> Iterator[Comparison]:
    """A comparison per built-in model, with each runtime's error against float64."""
    rng = np.random.default_rng(0)
    for example in (_nearest_places, _activation, _half_precision_layer):
        yield compare(**example(rng), threads=threads, progress=progress)


def _nearest_places(rng: np.random.Generator) -> dict[str, Any]:
    places, queries = (rng.normal(_PARIS, 0.02, (n, 2)).astype("float32") for n in (2000, 500))
    k = 5
    nodes = [
        make_node(
            "CDist", ["query", "places"], ["all"], domain="com.microsoft", metric="euclidean"
        ),
        make_node("TopK", ["all", "k"], ["distance", "neighbour"], largest=0),
    ]
    feeds, constants = {"query": queries}, {"places": places, "k": np.array([k], "int64")}
    outputs = {"distance": places.dtype, "neighbour": np.dtype("int64")}
    return {
        "name": "The 5 nearest of 2,000 places in Paris, in float32",
        "model": make_model(nodes, feeds, constants, outputs),
        "feeds": feeds,
        "expected": dict(zip(outputs, knn.reference(queries, places, k), strict=True)),
    }


def _activation(rng: np.random.Generator) -> dict[str, Any]:
    x, bias = (rng.standard_normal(shape, "float32") for shape in ((128, 3072), 3072))
    nodes = [make_node("Add", ["x", "bias"], ["sum"]), make_node("Gelu", ["sum"], ["y"])]
    return {
        "name": "A transformer's bias and GELU, 128×3072 in float32",
        "model": make_model(nodes, {"x": x}, {"bias": bias}, {"y": x.dtype}),
        "feeds": {"x": x},
        "expected": {"y": bias_gelu.reference(x, bias)},
    }


def _half_precision_layer(rng: np.random.Generator) -> dict[str, Any]:
    x = rng.standard_normal((14, 1024)).astype("float16")
    weights = (rng.standard_normal((4096, 1024)) / 32).astype("float16")
    nodes = [make_node("Gemm", ["x", "weights"], ["y"], transB=1)]
    return {
        "name": "A linear layer, 14×1024 to 4096 in float16",
        "model": make_model(nodes, {"x": x}, {"weights": weights}, {"y": x.dtype}),
        "feeds": {"x": x},
        "expected": {"y": gemm.reference(x, weights, transB=1)},
    }
