"""Debian 13's systemd as process 1 of a sandbox, where it manages one new cgroup and no more."""

import os
import uuid
from pathlib import Path

from tests.live.sandbox import Sandbox
from tests.support.waiting import eventually

# It gets no way to change the machine: kernel settings are read-only, the capabilities that reach
# past namespaces are dropped, and the targets that would set up a real system are empty.
_INIT = """
echo 0 >{cgroup}/cgroup.procs
mount -o bind,ro proc/sys proc/sys
mount -t tmpfs -o mode=755 tmpfs run
for it in sysinit basic network-online lab; do
  printf '[Unit]\\nDefaultDependencies=no\\n' >etc/systemd/system/$it.target
done
rm -rf etc/systemd/system/*.wants usr/lib/systemd/system/*.wants usr/lib/systemd/system-generators
hostname >etc/hostname
mkdir old
pivot_root . old
umount --lazy /old
exec unshare --cgroup --ipc sh -ec '
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  echo ready
  exec setpriv --bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog,-audit_control \\
    env -i container=jobbus-test /usr/lib/systemd/systemd --unit=lab.target >/dev/null'
"""


def _own_v2_cgroup():
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    mount = next(path for _, path, kind, *_ in mounts if kind == "cgroup2")
    return Path(mount + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


class Systemd(Sandbox):
    def __init__(self, parent):
        self.cgroup = _own_v2_cgroup() / f"jobbus-test-{uuid.uuid4().hex}"
        self.cgroup.mkdir()
        super().__init__("trixie", parent, init=_INIT.format(cgroup=self.cgroup))

    def boot(self):
        eventually(lambda: self.run("systemctl", "start", "systemd-journald"))
        return self

    def show(self, unit, name):
        return self.run("systemctl", "show", "--value", f"--property={name}", unit).strip()

    def journal(self, unit):
        return self.run("journalctl", "--output=cat", f"--unit={unit}")

    def close(self):
        super().close()
        for folder, _, _ in os.walk(self.cgroup, topdown=False):
            eventually(Path(folder).rmdir)
