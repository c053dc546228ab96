#!/bin/bash
# Install Nomad from conda-forge, for the tests only: its licence does not let us ship it.
# Usage: nomad.sh LAB
set -euo pipefail
version=1.11.3
prefix=$1/nomad-$version

[ ! -e "$prefix/installed" ] || exit 0
command -v micromamba >/dev/null || { echo "Installing Nomad needs micromamba." >&2; exit 1; }
rm -rf "$prefix"
micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "nomad=$version"
touch "$prefix/installed"
