#!/bin/bash
# Install Debian's Chromium, and unpack its nginx under LAB/nginx, for the web page.
# Usage: chromium.sh LAB
set -euo pipefail
folder=$1/nginx
command -v chromium >/dev/null && [ -x "$folder/usr/sbin/nginx" ] && exit 0
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-inter

# Unpacked rather than installed, since the package would start a service.
mkdir -p "$folder"
cd "$folder"
apt-get -qq download nginx
dpkg-deb --extract nginx_*.deb .
rm nginx_*.deb
