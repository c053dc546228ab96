#!/bin/bash
# Install gflow from its makers' wheel, and this checkout's jobbus-gflow into build/live/gflow.
# Usage: gflow.sh LAB
set -euo pipefail
version=0.4.18
prefix=$1/gflow-$version
checkout=$(cd "$(dirname "$0")/../../.." && pwd)

if [ ! -e "$prefix/installed" ]; then
  python3 -m venv --clear "$prefix"
  "$prefix/bin/pip" install --quiet "runqd==$version"
  touch "$prefix/installed"
fi
"$prefix/bin/pip" install --quiet --no-deps --no-compile --upgrade \
  --target "$checkout/build/live/gflow" "$checkout/plugins/jobbus-gflow"
