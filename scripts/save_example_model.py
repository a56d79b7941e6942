"""Saves the optimised model that ext/tests/stock_host.cpp runs, at the path given."""

import sys

import onnx

import opwright as ow

MODEL = """<ir_version: 10, opset_import: ["" : 20, "com.microsoft" : 1]>
    g (float[m, n] a, float[k, n] b) => (float[m, k] y) { y = com.microsoft.CDist(a, b) }"""

onnx.save(ow.optimize(onnx.parser.parse_model(MODEL)), sys.argv[1])
