"""A kernel with cgroup v2 alone, under software emulation and with no way out of its host."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.live.sandbox import LAB

_LAYER = Path(__file__).parents[2] / "build" / "live" / "trixie"
_SET_UP = """
mount --bind /lab/usr/local /usr/local
mkdir -m 777 /lab/work; cd /lab/work
show() { for file; do echo "=== $file"; cat "$file"; done; }
"""


def run_in_guest(folder, script, files):
    """Return the files that the script gives to `show`."""
    with booted(folder, script, files) as qemu:
        assert qemu.wait(900) == 0
    _, *parts = re.split(r"=== (\S+)\n", (folder / "output").read_text())
    return dict(zip(parts[::2], parts[1::2], strict=True))


@contextmanager
def booted(folder, script, files, network=False):
    """Run the script with `files` in /lab. With `network`, 192.0.2.2 is this host's loopback."""
    disk = shutil.copytree(_LAYER, folder / "disk")
    for name, content in (files | {"run.sh": (_SET_UP + script).encode()}).items():
        (disk / name).write_bytes(content)
    subprocess.run(["mkfs.ext4", "-q", "-d", disk, folder / "disk.img", "1G"], check=True)
    qemu = "qemu-system-x86_64 -accel tcg -smp 2 -m 2048 -nodefaults -display none -no-reboot"
    options = {
        "-kernel": [LAB / "vm.kernel"],
        "-initrd": [LAB / "vm.initrd"],
        "-append": ["root=/dev/vda rw console=ttyS0 quiet panic=-1 systemd.unit=lab.target"],
        "-drive": [
            f"file={it},format=raw,if=virtio,snapshot=on"
            for it in (LAB / "vm.img", folder / "disk.img")
        ],
        "-serial": [f"file:{folder}/console", f"file:{folder}/output"],
        "-device": ["virtio-rng-pci"],
    }
    if network:
        options["-nic"] = ["user,model=virtio-net-pci,net=192.0.2.0/24,ipv6=off"]
    arguments = [word for name, values in options.items() for it in values for word in (name, it)]
    with subprocess.Popen([*qemu.split(), *arguments]) as process:
        try:
            yield process
        finally:
            process.kill()
            print((folder / "output").read_text())
