"""Real cgroups of the test's own making, on a machine with v1 controllers (v1 or hybrid).

    cgroups.make("slurm/uid_0/job_7/step_0")
    cgroups.write("slurm/uid_0/job_7", "memory.limit_in_bytes", 1 << 28)
    cgroups.start("slurm/uid_0/job_7/step_0", "sleep", "600")

`cgroups.root` is laid out like /sys/fs/cgroup, and holds these cgroups alone.
"""

import os
import signal
import subprocess
import uuid
from contextlib import suppress
from pathlib import Path

from tests.support.waiting import eventually

MOUNT = Path("/sys/fs/cgroup")
CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "blkio")
_JOIN_THEN_RUN = 'while [ "$1" != -- ]; do echo $$ >"$1" || exit; shift; done; shift; exec "$@"'


def _own_cgroups(wanted):
    """Find the test's own cgroup in each wanted hierarchy."""
    own = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for name in (controllers or "unified").split(","):
            if name in wanted and (MOUNT / name).is_dir():
                own[name] = (MOUNT / name).resolve() / path.lstrip("/")
    assert own.keys() >= set(CONTROLLERS), f"this test needs cgroup v1's {CONTROLLERS}"
    return own


class Cgroups:
    def __init__(self, root, unified=True):
        self.root = root
        self._processes = []
        name = f"jobbus-test-{uuid.uuid4().hex}"
        own = _own_cgroups((*CONTROLLERS, "unified") if unified else CONTROLLERS)
        self._tops = {folder / name for folder in own.values()}
        root.mkdir()
        try:
            for controller, folder in own.items():
                (folder / name).mkdir(exist_ok=True)
                (root / controller).symlink_to(folder / name)
            # No process can join a v1 cpuset until it has CPUs and memory nodes.
            for part in ("cpus", "mems"):
                self.write("", f"cpuset.{part}", (own["cpuset"] / f"cpuset.{part}").read_text())
            (root / "cpuset/cgroup.clone_children").write_text("1")
        except OSError:
            self.close()
            raise

    def make(self, path):
        for top in self._tops:
            (top / path).mkdir(parents=True, exist_ok=True)

    def write(self, path, file, value):
        (self.root / file.partition(".")[0] / path / file).write_text(str(value))

    def start(self, path, *command, **options):
        """Run a command that is in the cgroup from its first instruction."""
        self.make(path)
        joined = [top / path / "cgroup.procs" for top in self._tops]
        process = subprocess.Popen(
            ["sh", "-c", _JOIN_THEN_RUN, "sh", *joined, "--", *command], **options
        )
        self._processes.append(process)
        return process

    def remove(self, path):
        """End all that runs in a cgroup, and remove it with those below it."""
        for top in self._tops:
            for folder, _, _ in os.walk(top / path, topdown=False):
                eventually(lambda: _remove(Path(folder)))  # noqa: B023 - called at once

    def close(self):
        for process in self._processes:
            process.kill()
        self.remove("")
        for process in self._processes:
            with process:  # reaps it, and closes its pipes
                pass


def _remove(folder):
    for pid in map(int, (folder / "cgroup.procs").read_text().split()):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    folder.rmdir()
