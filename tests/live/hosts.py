"""Hosts in network namespaces of their own, each with a veth pair to the test's namespace."""

import os
import subprocess
from pathlib import Path

from tests.support.waiting import eventually


def _run(*command):
    subprocess.run(list(map(str, command)), check=True, timeout=30)


class RemoteHost:
    def __init__(self, number):
        self.gateway = f"192.0.2.{4 * number + 1}"
        """The test's namespace, as this host reaches it."""
        self._holder = subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        namespace = f"/proc/{self._holder.pid}/ns/net"
        eventually(lambda: os.readlink(namespace) != os.readlink("/proc/thread-self/ns/net"))  # noqa: PTH115
        self.enter = ["nsenter", f"--net={namespace}"]
        near, far = f"host{number}", ["peer", "name", "eth0", "netns", self._holder.pid]
        _run("ip", "link", "add", "name", near, "type", "veth", *far)
        for enter, name, last in [([], near, 1), (self.enter, "eth0", 2)]:
            _run(*enter, "ip", "address", "add", f"192.0.2.{4 * number + last}/30", "dev", name)
            _run(*enter, "ip", "link", "set", name, "up")

    def cut_off(self):
        """Drop packets silently, both ways, as a failed switch would."""
        _run(*self.enter, "nft", "add table inet cut")
        for hook in ("input", "output"):
            chain = f"{hook} {{ type filter hook {hook} priority 0; policy drop; }}"
            _run(*self.enter, "nft", f"add chain inet cut {chain}")

    def reconnect(self):
        _run(*self.enter, "nft", "delete table inet cut")

    def close(self):
        self._holder.communicate(timeout=30)


def with_clock_off(offset):
    """Return the variables that move a process's wall clock, and leave its monotonic one."""
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    return {
        "LD_PRELOAD": str(library),
        "FAKETIME": offset,
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
    }
