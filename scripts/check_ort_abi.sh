#!/usr/bin/env bash
# Checks our declarations of ONNX Runtime's ABI against its official header, then runs the installed
# library from a C++ program. The argument is a prefix that holds conda-forge's onnxruntime-cpp.
set -euo pipefail
prefix=$(realpath "$1")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
compile=("${CXX:-c++}" -std=c++20 -Iext -isystem "$prefix/include/onnxruntime/core/session")

"${compile[@]}" -fsyntax-only ext/tests/ort_abi.cpp
python scripts/save_example_model.py "$work/model.onnx"
library=$(python -c 'import opwright; print(opwright.library_path())')
"${compile[@]}" ext/tests/stock_host.cpp -o "$work/stock_host" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lonnxruntime
"$work/stock_host" "$library" "$work/model.onnx"
