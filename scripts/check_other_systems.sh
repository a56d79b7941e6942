#!/usr/bin/env bash
# Builds the library for Windows x64 and runs its tests under Wine, with ONNX Runtime's own DLL as
# a host too, and compiles and links it for macOS on arm64. Needs clang, lld, MinGW's posix g++ and
# wine, and opwright and ziglang in `python`. The argument is as for check_ort_abi.sh.
prefix=$(realpath "$1")
source "$(dirname "$0")/native.sh"
mkdir -p "$BUILDS"
BUILDS=$(realpath "$BUILDS")

triple=x86_64-w64-mingw32
runtime=$(dirname "$("$triple-g++-posix" -print-libgcc-file-name)")
clang=(--target="$triple" -nostdinc++ -isystem "$runtime/include/c++" -isystem "$runtime/include/c++/$triple")
linking=(-Wno-unused-command-line-argument -fuse-ld=lld -L"$runtime" -pthread)
# Kernels that this CPU cannot run only have to compile.
unused=()
if ! grep -q avx512bw /proc/cpuinfo; then unused=(-DOPWRIGHT_FLAGS_AVX512{,_BF16}="-O0;-DOW_QUICK_BUILD"); fi
build windows -DCMAKE_CXX_FLAGS_RELEASE=-O1 "${unused[@]}" \
  -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 \
  -DCMAKE_CXX_COMPILER=clang++ "-DCMAKE_CXX_FLAGS=${clang[*]} -femulated-tls" \
  "-DCMAKE_EXE_LINKER_FLAGS=${linking[*]}" "-DCMAKE_SHARED_LINKER_FLAGS=${linking[*]}"
export WINEPREFIX=$BUILDS/wine WINEDEBUG=-all WINEPATH="$BUILDS/windows;$runtime;/usr/$triple/lib"
# Left to itself, the server shuts down when idle, and can cut off a test that is just starting.
mkdir -p "$WINEPREFIX"
wineserver --persistent
trap 'wineserver --kill || true' EXIT
run_tests windows wine

host=$BUILDS/windows/host
python -m pip download -q --no-deps --only-binary :all: --platform win_amd64 -d "$host" onnxruntime
python -m zipfile -e "$host"/onnxruntime-*.whl "$host"
cp "$host/onnxruntime/capi/onnxruntime.dll" "$host"
python scripts/save_example_model.py "$host/model.onnx"
clang++ -std=c++20 "${clang[@]}" "${linking[@]}" -femulated-tls \
  -isystem "$prefix/include/onnxruntime/core/session" \
  ext/tests/stock_host.cpp "$host/onnxruntime.dll" -o "$host/stock_host.exe"
wine "$host/stock_host.exe" "Z:$BUILDS/windows/opwright.dll" "Z:$host/model.onnx"

zig=$BUILDS/zig-c++
printf '#!/bin/sh\nexec %q -m ziglang c++ -target aarch64-macos.13.3 "$@"\n' "$(command -v python)" >"$zig"
chmod +x "$zig"
TARGET=opwright build macos "-DCMAKE_CXX_FLAGS_RELEASE=-O0 -DOW_QUICK_BUILD -fno-sanitize=undefined" \
  -DCMAKE_SYSTEM_NAME=Darwin -DCMAKE_SYSTEM_PROCESSOR=arm64 "-DCMAKE_CXX_COMPILER=$zig" \
  -DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY
ls "$BUILDS/macos/libopwright.dylib"
