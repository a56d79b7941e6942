# Shared by the scripts that build and run the C++ tests. Source it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
BUILDS=${BUILDS:-build}

# build NAME [CMAKE_OPTION...]: the library and its tests, without Python, in $BUILDS/NAME.
build() {
  local folder=$BUILDS/$1 TIMEFORMAT="Built $1 in %0R s"
  shift
  cmake -S ext -B "$folder" -G Ninja --log-level=WARNING \
    -DOPWRIGHT_PYTHON=OFF -DOPWRIGHT_TESTS=ON -DOPWRIGHT_WERROR=ON "$@"
  time cmake --build "$folder" -j "${JOBS:-2}" ${TARGET:+--target "$TARGET"} -- --quiet
}

# run_tests NAME [LAUNCHER...]
run_tests() {
  local name=$1 test TIMEFORMAT='  %0R s'
  shift
  for test in "$BUILDS/$name"/tests/test_*; do
    printf '%s %s: ' "${*:-$name}" "$(basename "$test")"
    if [[ $# -gt 0 && $test == */test_runtime ]]; then
      time "$@" "$test" --no-fork
    else
      time "$@" "$test"
    fi
  done
}
