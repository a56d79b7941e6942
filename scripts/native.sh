# Shared by the scripts that build and run the C++ tests. Source it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
BUILDS=${BUILDS:-build}

# build NAME [CMAKE_OPTION...]: the library and its tests, without Python, in $BUILDS/NAME.
build() {
  local folder=$BUILDS/$1
  shift
  cmake -S ext -B "$folder" -G Ninja --log-level=WARNING \
    -DOPWRIGHT_PYTHON=OFF -DOPWRIGHT_TESTS=ON -DOPWRIGHT_WERROR=ON "$@"
  cmake --build "$folder" -j "${JOBS:-2}" ${TARGET:+--target "$TARGET"} -- --quiet
}

# run_tests NAME [LAUNCHER...]
run_tests() {
  local name=$1 test
  shift
  for test in "$BUILDS/$name"/tests/test_*; do
    printf '%s %s: ' "${*:-$name}" "$(basename "$test")"
    if [[ $# -gt 0 && $test == */test_runtime ]]; then "$@" "$test" --no-fork; else "$@" "$test"; fi
  done
}
