"""Transformers as real exporters write them."""

import re
from collections import Counter

import numpy as np
import onnx
import pytest
from support import transformers
from support.contracts import BEST
from support.lowering import families, needs_vectors
from support.models import kernels_run, stock_session

import opwright as ow

pytestmark = pytest.mark.parametrize("name", transformers.NAMES)


def test_the_output_is_right(name):
    path, feeds = transformers.path_of(name), transformers.feeds_of(name)
    expected, share = transformers.output_of(name), 1e-2 if "float16" in name else 1e-5
    if "int8" in name:
        share = 3e-2  # a last bit may flip a rounding
        if BEST == "scalar":  # ONNX Runtime runs the products, and its sums may saturate
            expected = stock_session(path, optimise=False).run(None, feeds)[0]
    for session in (ow.Session(path), stock_session(ow.optimize(path), library=True)):
        result = session.run(None, feeds)[0]
        np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.abs(expected).max())


def test_every_size_follows_from_the_inputs_and_is_the_one_that_a_run_has(name):
    model, feeds = onnx.load(transformers.path_of(name)), transformers.feeds_of(name)
    del model.graph.value_info[:]
    memory = ow.peak_memory(model, {name: array.shape for name, array in feeds.items()})
    assert not memory.unknown

    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    outputs = {info.name for info in model.graph.output}
    symbolic = {row.value: row.dims for row in ow.shape_table(model)}
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=node.output[0]) for node in nodes)
    results = stock_session(model, optimise=False).run(None, feeds)
    sizes = {
        dim: size
        for given, array in feeds.items()
        for dim, size in zip(symbolic[given], array.shape, strict=True)
        if isinstance(dim, str)
    }
    for node, row, result in zip(nodes, memory, results, strict=True):
        assert row.shape.startswith(str(list(result.shape))), node.name
        for dim, size in zip(symbolic[node.output[0]], result.shape, strict=True):
            if dim is not None and node.output[0] not in outputs:  # which keep their declared names
                formula = re.sub(r"[A-Za-z_][\w.]*", lambda name: str(sizes[name[0]]), str(dim))
                assert eval(formula) == size, node.name


def test_explain_names_only_the_models_own_nodes(name):
    model = onnx.load(transformers.path_of(name))
    for index, node in enumerate(model.graph.node):
        node.name = f"mine {index}"
    assert {row.node for row in ow.Session(model).explain()} <= {n.name for n in model.graph.node}


@needs_vectors
def test_every_attention_norm_and_activation_runs_on_our_kernels(name):
    session = ow.Session(transformers.path_of(name))
    with kernels_run() as calls:
        session.run(None, transformers.feeds_of(name))
    assert calls == Counter(row.kernel for row in session.explain() if row.kernel)
    counts = families(session)
    assert counts["attention"] == 2
    embedded = counts["EmbedLayerNormalization"] + counts["QEmbedLayerNormalization"]
    assert counts["layer_norm"] + counts["rms_norm"] + embedded == 5
    assert not counts.keys() & {"Erf", "Gelu", "BiasGelu", "Sigmoid", "Softmax", "Sqrt"}
    assert counts["Tanh"] == ("first" in name)  # its pooler's


@needs_vectors
def test_a_saved_model_has_the_newer_format_and_expands_to_standard_nodes(name):
    path, feeds = transformers.path_of(name), transformers.feeds_of(name)
    saved = ow.optimize(path)
    assert {entry.key: entry.value for entry in saved.metadata_props}[
        "opwright.format_version"
    ] == "2"
    if "ortopt" not in name and "int8" not in name:
        expected, share = transformers.output_of(name), 1e-2 if "float16" in name else 1e-5
        result = stock_session(ow.expand(saved)).run(None, feeds)[0]
        np.testing.assert_allclose(result, expected, rtol=0, atol=share * np.abs(expected).max())
