"""The `reports` collector on a real socket, with this process put in a job by a made-up /proc."""

import http.client
import os
import shutil
import socket
from contextlib import closing

from jobbus.model import Progress

PID = os.getpid()
SLURM_SCOPE = "system.slice/slurmstepd.scope"


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self._path = str(path)

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(20)
        self.sock.connect(self._path)


def post(connection, path, body, headers=None, method="POST"):
    with closing(connection):
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read().decode()


class Node:
    def __init__(self, folder):
        self.proc, self.cgroups = folder / "proc", folder / "cgroup"
        self.socket = folder / "run" / "s"
        self.settings = {"socket": self.socket, "proc_root": self.proc, "cgroup_root": self.cgroups}
        self.bench = None
        self.enter_job(7)

    def process(self, pid, name="sh", parent=0, ticks=500, uids=None, title="", cgroup=""):
        real, effective = uids or (os.getuid(), os.geteuid())
        folder = self.proc / str(pid)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "stat").write_text(f"{pid} ({name}) S {parent} {'0 ' * 17}{ticks} 0\n")
        (folder / "status").write_text(f"Name:\t{name}\nUid:\t{real}\t{effective}\t0\t0\n")
        (folder / "cmdline").write_text(f"{title}\0\0")
        (folder / "cgroup").write_text(f"0::/{cgroup}\n")

    def step(self, pid, step, **fields):
        usual = {"name": "slurmstepd", "uids": (0, 0), "title": f"slurmstepd: [{step}]"}
        self.process(pid, **usual | fields)

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))

    def make_cgroup(self, path):
        folder = self.cgroups
        for level in ["", *path.split("/")]:
            folder /= level
            folder.mkdir(0o755, exist_ok=True)

    def enter(self, cgroup, **fields):
        self.make_cgroup(cgroup)
        self.process(PID, cgroup=cgroup, **fields)

    def enter_job(self, job_id, **fields):
        self.enter(f"{SLURM_SCOPE}/job_{job_id}/step_batch/user/task_0", **fields)

    def post(self, body, headers=None, query=""):
        return post(UnixConnection(self.socket), f"/v1/progress{query}", body, headers)

    def send(self, *bodies, headers=None):
        for body in bodies:
            assert self.post(body, headers) == (200, "")

    def jobs(self):
        return {job.job_id or job.key: job for job in self.bench.collect()[Progress].jobs}

    def meters(self, job="7"):
        return {meter.name: meter for meter in self.jobs()[job].meters}

    def counts(self, job="7"):
        return {name: (meter.done, meter.total) for name, meter in self.meters(job).items()}
