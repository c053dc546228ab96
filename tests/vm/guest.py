"""A kernel with cgroup v2 alone, under software emulation and with no network."""

import re
import shutil
import subprocess
from pathlib import Path

from tests.live.sandbox import LAB

_LAYER = Path(__file__).parents[2] / "build" / "live" / "trixie"
_SET_UP = """
mount --bind /lab/usr/local /usr/local
mkdir -m 777 /lab/work; cd /lab/work
show() { for file; do echo "=== $file"; cat "$file"; done; }
"""


def run_in_guest(folder, script, files):
    """Boot, and run the script with `files` in /lab. Return the files that it gives to `show`."""
    disk = shutil.copytree(_LAYER, folder / "disk")
    for name, content in (files | {"run.sh": (_SET_UP + script).encode()}).items():
        (disk / name).write_bytes(content)
    subprocess.run(["mkfs.ext4", "-q", "-d", disk, folder / "disk.img", "512M"], check=True)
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
    arguments = [word for name, values in options.items() for it in values for word in (name, it)]
    subprocess.run([*qemu.split(), *arguments], check=True, timeout=900)
    output = (folder / "output").read_text()
    print(output)
    _, *parts = re.split(r"=== (\S+)\n", output)
    return dict(zip(parts[::2], parts[1::2], strict=True))
