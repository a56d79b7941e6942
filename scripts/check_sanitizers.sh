#!/usr/bin/env bash
# The C++ tests under AddressSanitizer and UndefinedBehaviorSanitizer, and the pool under
# ThreadSanitizer.
source "$(dirname "$0")/native.sh"

# Instrumented kernels are slow to compile, so leave out those that this CPU cannot run.
isas=()
if [[ $(uname -m) == x86_64 ]] && ! grep -q avx512bw /proc/cpuinfo; then isas=(-DOPWRIGHT_ISAS=avx2); fi
build address -DOPWRIGHT_SANITIZE=address,undefined -DCMAKE_CXX_FLAGS_RELEASE=-O1 "${isas[@]}"
run_tests address

TARGET=test_runtime build thread -DOPWRIGHT_SANITIZE=thread -DOPWRIGHT_ISAS= -DCMAKE_CXX_FLAGS_RELEASE=-O1
# ThreadSanitizer cannot start under the address randomisation of newer kernels.
run_tests thread setarch "$(uname -m)" --addr-no-randomize
