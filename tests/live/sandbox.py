"""A throw-away Debian system: a root folder from prepare.sh, in namespaces of its own."""

import itertools
import os
import subprocess
import uuid
from pathlib import Path

import psutil

from tests.support.daemon import RunningDaemon
from tests.support.waiting import eventually

LAB = Path(os.environ.get("JOBBUS_LAB", "/var/tmp/jobbus-lab"))
LAYERS = Path(__file__).parents[2] / "build" / "live"

_BOOT = """
set -e
hostname ctl
mount -t tmpfs tmpfs "$SCRATCH"
mkdir "$SCRATCH/upper" "$SCRATCH/work" "$SCRATCH/root"
mount -t overlay overlay "$SCRATCH/root" \
  -o "lowerdir=$LAYER:$ROOT,upperdir=$SCRATCH/upper,workdir=$SCRATCH/work"
cd "$SCRATCH/root"
mkdir lab && mount --bind "$SHARED" lab
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs tmpfs sys/fs/cgroup
for it in $CGROUPS; do
  inside=sys/fs/cgroup/$(basename "$(dirname "$it")")
  mkdir "$inside" && mount --bind "$it" "$inside"
done
mount -t tmpfs -o mode=755 tmpfs dev
for it in null:3 zero:5 random:8 urandom:9; do mknod -m 666 "dev/${it%:*}" c 1 "${it#*:}"; done
for minor in 0 1 2 3; do mknod -m 666 "dev/nvidia$minor" c 195 "$minor"; done
mkdir -m 1777 dev/shm
ln -s /proc/self/fd dev/fd
echo "127.0.0.1 localhost ctl" >etc/hosts
: >etc/resolv.conf
"""
_IDLE = "exec chroot . /bin/sh -c 'echo ready; while :; do sleep 3600 & wait; done'"
_ENVIRONMENT = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "LANG=C.UTF-8", "HOME=/lab"]


class Sandbox:
    """`folder` is /lab inside. Every other change is discarded, and every process ends with it.

    It sees no cgroups, but for a new, empty subtree in each of the v1 `controllers`.
    `init` is the script that enters the root, prints `ready` and stays as process 1.
    """

    def __init__(self, suite, parent, controllers=(), init=_IDLE):
        assert (LAYERS / suite).exists(), "run `make test-live`, which builds the roots"
        self.folder, scratch = parent / "lab", parent / "scratch"
        scratch.mkdir()
        self.folder.mkdir()
        self.folder.chmod(0o1777)
        paths = {"ROOT": LAB / suite, "LAYER": LAYERS / suite}
        paths |= {"SCRATCH": scratch, "SHARED": self.folder}
        name = f"jobbus-test-{uuid.uuid4().hex}"
        self.cgroups = [Path("/sys/fs/cgroup", controller, name) for controller in controllers]
        for cgroup in self.cgroups:
            cgroup.mkdir()
        paths |= {"CGROUPS": " ".join(map(str, self.cgroups))}
        self._outer = subprocess.Popen(
            ["unshare", "--mount", "--uts", "--pid", "--kill-child", "sh", "-c", _BOOT + init],
            env=os.environ | {name: str(path) for name, path in paths.items()},
            stdout=subprocess.PIPE,
        )
        assert self._outer.stdout.readline() == b"ready\n"
        (self._init,) = psutil.Process(self._outer.pid).children()
        self._started = []
        self._numbers = itertools.count()

    def path(self, inside):
        return Path(f"/proc/{self._init.pid}/root{inside}")

    def command(self, *arguments, user="root"):
        enter = ["nsenter", f"--target={self._init.pid}", "-m", "-u", "-p", "--root", "--wd"]
        become = ["/usr/bin/setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return [*enter, *become, "/usr/bin/env", "-i", "-C", "/lab", *_ENVIRONMENT, *arguments]

    def run(self, *arguments, user="root", stdin=b""):
        command = self.command(*arguments, user=user)
        result = subprocess.run(command, input=stdin, capture_output=True, timeout=120)
        assert result.returncode == 0, (arguments, result.stdout, result.stderr)
        return result.stdout.decode(errors="replace")

    def start(self, *arguments, user="root"):
        log = self.folder / f"{arguments[0]}-{next(self._numbers)}.log"
        server = Server(self.command(*arguments, user=user), log, stdout=subprocess.DEVNULL)
        self._started.append(server)
        return server

    def start_jobbus(self, config, user="monitor"):
        (self.folder / "jobbus.yaml").write_text(config)
        return self.start("jobbus", "run", "-c", "jobbus.yaml", user=user)

    def close(self):
        self._init.kill()
        for server in self._started:
            server.process.wait(30)
        self._outer.communicate(timeout=30)
        for cgroup in self.cgroups:
            for folder, _, _ in os.walk(cgroup, topdown=False):
                eventually(Path(folder).rmdir)


class Server(RunningDaemon):
    """Signals must go to the server itself, which is the child of `nsenter`."""

    @property
    def inner(self):
        return eventually(lambda: psutil.Process(self.process.pid).children() or False)[0]

    def stop(self):
        self.inner.terminate()
        return self.process.wait(30)

    def kill(self):
        self.inner.kill()
        self.process.wait(30)
