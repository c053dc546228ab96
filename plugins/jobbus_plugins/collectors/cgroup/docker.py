"""The Nomad allocation behind a Docker container, whose cgroup's path does not name it."""

import re
from pathlib import Path

from jobbus.model import Owner
from jobbus.plugin import CgroupLayout
from jobbus_plugins.collectors.cgroup.files import read

_CONTAINER = "(?P<id>[0-9a-f]{64})"
LAYOUTS = tuple(
    CgroupLayout.of_expression("docker", expression)
    for expression in (rf"system\.slice/docker-{_CONTAINER}\.scope", f"docker/{_CONTAINER}")
)
_SHARED_FOLDER = re.compile(rb"/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/alloc /alloc ")


def allocation_of(cgroup: str, proc: Path) -> Owner | None:
    """Nomad mounts the allocation's folder in each task, and any account may read the mounts."""
    for pid in (read(f"{cgroup}/cgroup.procs") or b"").split()[:1]:
        if match := _SHARED_FOLDER.search(read(f"{proc}/{pid.decode()}/mountinfo") or b""):
            return Owner("nomad", match[1].decode())
    return None
