#!/usr/bin/env bash
# The C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer, and the pool under
# ThreadSanitizer.
source "$(dirname "$0")/native.sh"

# Instrumented kernels are slow to compile, so leave out those that this CPU cannot run.
isas=()
if [[ $(uname -m) == x86_64 ]] && ! grep -q avx512bw /proc/cpuinfo; then isas=(-DOPWRIGHT_ISAS=avx2); fi
build address -DOPWRIGHT_SANITIZE=address,undefined "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -DOW_QUICK_BUILD" "${isas[@]}"
run_tests address

# The pool needs no kernel.
mkdir -p "$BUILDS/thread/tests"
"${CXX:-c++}" -std=c++20 -O1 -g1 -fsanitize=thread -Iext -o "$BUILDS/thread/tests/test_runtime" \
  ext/runtime/{buffer,cgroups,cpu,dtype,machine,parallel,pool,shared_buffer,system_posix,tensor,x87}.cpp \
  ext/tests/test_runtime.cpp
# ThreadSanitizer cannot start under the address randomisation of newer kernels.
run_tests thread setarch "$(uname -m)" --addr-no-randomize
