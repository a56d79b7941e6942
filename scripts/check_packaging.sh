#!/usr/bin/env bash
# For each Python given: builds the sdist, and a wheel from it, then runs `opwright demo` outside
# the checkout, from that wheel and from the checkout's git URL. Uses the last commit.
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone -q "$checkout" source

for python in "$@"; do
  for origin in wheel git; do
    rm -rf environment dist
    "$python" -m venv environment
    if [[ $origin == wheel ]]; then
      environment/bin/pip install -q build
      environment/bin/python -m build --outdir dist source >build.log || { cat build.log; exit 1; }
      ls dist
      environment/bin/pip install -q dist/*.whl
    else
      environment/bin/pip install -q "git+file://$checkout"
    fi
    environment/bin/opwright demo
  done
done
