#!/bin/bash
# Install nftables, to cut links between the tests' namespaces, and faketime, to set a clock wrong.
set -euo pipefail
command -v nft >/dev/null && command -v faketime >/dev/null && exit 0
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nftables faketime
