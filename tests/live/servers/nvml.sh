#!/bin/bash
# The stand-in for NVML is built from C by the tests that use it.
command -v cc >/dev/null && [ -e /usr/include/stdio.h ] && exit
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends gcc libc6-dev
