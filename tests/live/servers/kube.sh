#!/bin/bash
# Install kube-apiserver, etcd and kubectl from conda-forge, under LAB/kubernetes-VERSION.
# Usage: kube.sh LAB
set -euo pipefail
version=1.34.3
prefix=$1/kubernetes-$version

[ ! -e "$prefix/installed" ] || exit 0
command -v micromamba >/dev/null || { echo "Installing Kubernetes needs micromamba." >&2; exit 1; }
rm -rf "$prefix"
micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
  "kubernetes-server=$version" "kubernetes-client=$version" etcd
touch "$prefix/installed"
