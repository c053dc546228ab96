#!/bin/bash
# Unpack what a root lacks of Slurm's auth/jwt plugin and slurmdbd into LAB/slurm-extras/SUITE.
# Usage: slurm-extras.sh LAB
set -euo pipefail
lab=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for suite in bookworm trixie; do
  root=$lab/$suite target=$lab/slurm-extras/$suite here=$work/$suite
  # A plugin loads only into the release that it was built with.
  version=$(dpkg-query --admindir="$root/var/lib/dpkg" -W -f '${Version}' slurmctld)
  [ "$(cat "$target.version" 2>/dev/null)" != "$version" ] || continue
  mkdir -p "$here"/{lists,archives}/partial "$here/files" "$lab/slurm-extras"
  apt=(apt-get -qq -o APT::Sandbox::User=root -o Dir::Cache="$here" -o Dir::State::Lists="$here/lists"
    -o Dir::State::status="$root/var/lib/dpkg/status" -o Dir::Etc::SourceParts=-
    -o Dir::Etc::SourceList="$root/etc/apt/sources.list"
    -o Dir::Etc::TrustedParts="$root/etc/apt/trusted.gpg.d")
  "${apt[@]}" update
  "${apt[@]}" install -y --download-only --no-install-recommends slurm-wlm-jwt-plugin slurmdbd
  for package in "$here"/archives/*.deb; do dpkg-deb --extract "$package" "$here/files"; done
  rm -rf "$target"
  mv "$here/files" "$target"
  echo "$version" >"$target.version"
done
