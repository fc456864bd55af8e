#!/usr/bin/env bash
# Create .venv/old_stack, a stack like JetPack 6's: Python 3.10, NumPy 1 and OpenCV 4.5.
set -euo pipefail
cd "$(dirname "$0")/.."
directory=.venv/old_stack

if ! cmp -s tools/old-stack.lock "$directory/installed"; then
  python=$(tools/find_python.sh 3.10)
  "$python" -m venv --clear "$directory"
  "$directory/bin/python" -m pip install --quiet --no-compile --no-deps --only-binary :all: \
    --requirement tools/old-stack.lock
  cp tools/old-stack.lock "$directory/installed"
fi
