#!/bin/bash
# Build the disk of a Debian 13 guest with Slurm, containerd and cgroup v2 alone, under $JOBBUS_LAB,
# and a base image with Python, since the Containerfile's own would need a registry.
# Usage: prepare.sh PYTHON
set -euo pipefail
lab=${JOBBUS_LAB:-/var/tmp/jobbus-lab}
root=$lab/vm-root
packages=linux-image-cloud-amd64,systemd-sysv,udev,dbus,kmod,iproute2,python3,procps,passwd
packages+=,slurmctld,slurmd,slurm-client,munge,containerd,runc,busybox-static

if ! hash qemu-system-x86_64 mkfs.ext4 buildah 2>/dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    qemu-system-x86 e2fsprogs buildah busybox-static
fi
if [ ! -e "$lab/image-base.built" ]; then
  base=$lab/image-base
  rm -rf --one-file-system "$base"
  unshare --mount mmdebstrap --quiet --mode=root --variant=extract \
    --include=base-files,dash,coreutils,libstdc++6,python3,python3-pip \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg trixie "$base"
  rm -rf "$base"/usr/lib/python3*/EXTERNALLY-MANAGED "$base"/usr/share/{doc,locale,man}
  cat "$base"/usr/share/ca-certificates/mozilla/*.crt >"$base/etc/ssl/certs/ca-certificates.crt"
  touch "$base.built"
fi
"$1" -m pip download --quiet --python-version 3.13 --only-binary=:all: --dest "$lab/image-base/wheels" \
  hatchling "$(dirname "$0")"/../../build/live/wheel/jobbus-*.whl
[ "$(cat "$lab/vm.packages" 2>/dev/null)" != "$packages" ] || exit 0

rm -rf --one-file-system "$root"
unshare --mount mmdebstrap --quiet --mode=root --variant=apt --include="$packages" \
  --keyring=/usr/share/keyrings/debian-archive-keyring.gpg trixie "$root"
chroot "$root" /usr/sbin/useradd alice
echo vm >"$root/etc/hostname"
echo '127.0.0.1 localhost vm' >"$root/etc/hosts"
mkdir "$root/lab"

# The guest runs one script from its second disk, writes to its second serial port, and halts.
cat >"$root/etc/systemd/system/lab.service" <<'UNIT'
[Unit]
Wants=dbus.service
After=dbus.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/bin/sh -c 'mount /dev/vdb /lab && bash /lab/run.sh >/dev/ttyS1 2>&1'
UNIT
printf '[Unit]\nRequires=basic.target lab.service\n' >"$root/etc/systemd/system/lab.target"
cp "$root"/boot/vmlinuz-* "$lab/vm.kernel"
cp "$root"/boot/initrd.img-* "$lab/vm.initrd"
rm -f "$lab/vm.img"
mkfs.ext4 -q -O ^has_journal -d "$root" "$lab/vm.img" 3G
rm -rf --one-file-system "$root"
echo "$packages" >"$lab/vm.packages"
