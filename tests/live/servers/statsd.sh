#!/bin/bash
# Install Etsy's StatsD from npm, and unpack Debian's collectd, under LAB/statsd.
# Usage: statsd.sh LAB
set -euo pipefail
folder=$1/statsd
mkdir -p "$folder"

if ! command -v node >/dev/null || ! command -v npm >/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends nodejs npm
fi

if [ ! -f "$folder/node_modules/statsd/stats.js" ]; then
  npm install --silent --prefix "$folder" --omit=optional --ignore-scripts statsd@0.9.0
fi

# Unpacked rather than installed, since the package would start a service.
if [ ! -x "$folder/collectd/usr/sbin/collectd" ]; then
  cd "$folder"
  apt-get -qq download collectd-core || { apt-get update -qq && apt-get -qq download collectd-core; }
  dpkg-deb --extract collectd-core_*.deb collectd
  rm collectd-core_*.deb
fi
