#!/usr/bin/env bash
# Runs the kernels on CPUs that this machine is not, under qemu-user: x86-64 as Nehalem (no AVX)
# and Haswell, and aarch64. Needs qemu-user, a cross compiler for the other architecture, and
# opwright installed in `python`. With SIMDE_INCLUDE set, it runs the AVX-512 kernels on SIMDe too.
# AMX is emulated there, and on an AVX-512 machine that lacks it.
source "$(dirname "$0")/native.sh"

host=$(uname -m)
# Haswell less the features that qemu cannot emulate, and would warn about.
haswell=Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid

for arch in x86_64 aarch64; do
  options=(-DOPWRIGHT_BENCH=ON -DOPWRIGHT_EMULATE_AMX=OFF -DOPWRIGHT_EMULATE_AVX512=)
  qemu=("qemu-$arch")
  if [[ $arch != "$host" ]]; then
    options+=(-DCMAKE_SYSTEM_NAME=Linux "-DCMAKE_SYSTEM_PROCESSOR=$arch" "-DCMAKE_CXX_COMPILER=$arch-linux-gnu-g++")
    # Only the vector kernels are optimised as they are for users.
    options+=(-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DOPWRIGHT_FLAGS_NEON=-O3 -DOPWRIGHT_FLAGS_AVX2=-O3)
    qemu+=(-L "/usr/$arch-linux-gnu")
  fi
  build "$arch" "${options[@]}"
  if [[ $arch == "$host" ]]; then run_tests "$arch"; fi
  if [[ $arch == x86_64 ]]; then
    run_tests "$arch" "${qemu[@]}" -cpu Nehalem
    SKIP_SCALAR=1 run_tests "$arch" "${qemu[@]}" -cpu "$haswell"
  elif [[ $arch != "$host" ]]; then
    run_tests "$arch" "${qemu[@]}"
  fi
done

# The linker keeps one copy of an inline function, and it could be the one built with AVX.
shared=$(find "$BUILDS"/x86_64/CMakeFiles/kernels_avx*.dir -name '*.o' -exec nm -C --defined-only {} + |
  grep -E '^[0-9a-f]+ [TW] ' | grep -vE '::avx(2|512|512_bf16|_vnni|512_vnni)::' || true)
if [[ -n $shared ]]; then
  printf 'Built with AVX flags, but shared with baseline code:\n%s\n' "$shared"
  exit 1
fi

if [[ $host == x86_64 ]]; then
  python=$(python -c 'import sys; print(sys.executable)')
  if [[ -z ${OPENBLAS_CORETYPE:-} ]]; then
    qemu-x86_64 -cpu Nehalem "$python" scripts/check_routing.py scalar
  else
    echo "SKIPPED: routing on Nehalem, where NumPy cannot start with OPENBLAS_CORETYPE=$OPENBLAS_CORETYPE"
  fi
  qemu-x86_64 -cpu "$haswell" "$python" scripts/check_routing.py avx2
  if [[ -n ${SIMDE_INCLUDE:-} ]]; then
    # In the same folder, whose other objects need no second compilation.
    build x86_64 "-DOPWRIGHT_EMULATE_AVX512=$SIMDE_INCLUDE"
    echo "With AVX-512 on SIMDe:"
    run_tests x86_64
  elif grep -q avx512_bf16 /proc/cpuinfo && ! grep -q amx_tile /proc/cpuinfo; then
    build x86_64 -DOPWRIGHT_EMULATE_AMX=ON
    for test in attention crossed gemm integers; do
      printf 'emulated AMX test_%s: ' "$test"
      "$BUILDS/x86_64/tests/test_$test"
    done
  fi
fi
