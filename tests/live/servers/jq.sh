#!/bin/bash
# Install jq, which the manual's examples use on the json sink's file.
set -euo pipefail
command -v jq >/dev/null && exit 0
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends jq
