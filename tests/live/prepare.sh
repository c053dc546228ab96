#!/bin/bash
# Build a Debian root folder for each Slurm release, and a layer over it with this checkout's wheel.
# Usage: prepare.sh PYTHON      The roots are kept under $JOBBUS_LAB, and the layers in build/live.
set -euo pipefail
python=$1
lab=${JOBBUS_LAB:-/var/tmp/jobbus-lab}
checkout=$(cd "$(dirname "$0")/../.." && pwd)
layers=$checkout/build/live
common=slurmctld,slurmd,slurm-client,slurmrestd,munge,prometheus,python3,procps,util-linux,passwd

[ "$(id -u)" = 0 ] || { echo "The live tests need root, to make namespaces." >&2; exit 1; }

install_tools() {
  command -v mmdebstrap >/dev/null && command -v ip >/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    mmdebstrap debian-archive-keyring iproute2
}

build_root() {
  local suite=$1 packages=$2 root=$lab/$1
  [ "$(cat "$root.packages" 2>/dev/null)" != "$packages" ] || return 0
  echo "Building $root"
  rm -rf --one-file-system "$root" "$root.packages"
  unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$packages" \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg "$suite" "$root"
  for user in alice bob monitor; do chroot "$root" /usr/sbin/useradd "$user"; done
  echo "$packages" >"$root.packages"
}

install_jobbus() {
  local layer=$layers/$1 version
  version=$(chroot "$lab/$1" /usr/bin/python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  local packages=$layer/usr/local/lib/python$version/dist-packages
  mkdir -p "$layer/usr/local/bin"
  "$python" -m pip install --quiet --root-user-action=ignore --no-compile --target "$packages" \
    --python-version "$version" --only-binary=:all: "$layers"/wheel/jobbus-*.whl
  # By the root's own Python: its users cannot write there, so each start would compile it all.
  unshare --mount sh -ec 'mount --bind "$1" "$2/mnt"
    chroot "$2" /usr/bin/python3 -m compileall -q -j0 -s /mnt -p / /mnt' - "$layer" "$lab/$1"
  printf '#!/bin/sh\nexec python3 -m jobbus "$@"\n' >"$layer/usr/local/bin/jobbus"
  chmod +x "$layer/usr/local/bin/jobbus"
}

install_tools
mkdir -p "$lab"
rm -rf "$layers"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$layers/wheel" "$checkout"
build_root bookworm "$common,slurmdbd,mariadb-server,postgresql"
build_root trixie "$common,promtool"
install_jobbus bookworm
install_jobbus trixie

# Each of these installs one more server under $lab, unless it is there already.
shopt -s nullglob
for script in "$checkout"/tests/live/servers/*.sh; do bash -euo pipefail "$script" "$lab"; done
