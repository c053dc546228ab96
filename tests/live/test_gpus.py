"""Real Slurm grants the GPUs; the real binding reads a stand-in for their driver.

The oracle for which cards a job holds is the kernel: the device files that the job may open.
"""

import pytest

from tests.live.slurm import CONFINING, Slurm
from tests.support.daemon import read_json_lines
from tests.support.nvml import GIB, StandIn
from tests.support.waiting import eventually

MINORS = (2, 3, 1, 0)
"""By NVML index. No card has the two alike."""

CONFIG = """
cluster: lab
node: {node}
state_dir: state
collectors:
  slurm: {{interval: 1s, ttl: 6s}}
  nvml: {{interval: 500ms, ttl: 6s}}
processors:
  utilization: {{grace: 1s}}
sinks:
  prometheus:
  json: {{path: events.jsonl}}
"""
JOB = """
import json, os, time
def may_open(minor):
    try:
        open(f"/dev/nvidia{minor}").close()
    except OSError as error:  # with no driver behind it, an open that is allowed fails too
        return not isinstance(error, PermissionError)
    return True
with open(f"job-{os.environ['SLURM_JOB_ID']}.json", "w") as report:
    print(json.dumps([os.getpid(), list(filter(may_open, range(4)))]), file=report)
time.sleep(900)
"""


class GpuNode:
    def __init__(self, slurm, name):
        self.slurm, self.name, self.folder = slurm, name, slurm.sandbox.folder
        self.nvml = StandIn(self.folder / "nvml", 4, MINORS, seen_at="/lab/nvml")
        (self.folder / "job.py").write_text(JOB)
        (self.folder / "jobbus.yaml").write_text(CONFIG.format(node=name))
        variables = [f"{key}={value}" for key, value in self.nvml.env.items()]
        command = ["env", *variables, "jobbus", "run", "-c", "jobbus.yaml"]
        self.daemon = slurm.sandbox.start(*command, user="monitor")

    def run_job(self, gres):
        """Return its id, its PID, and the NVML indexes of the cards that it can open."""
        job = self.slurm.submit("-w", self.name, f"--gres={gres}", script="python3 job.py")
        (report,) = eventually(lambda: read_json_lines(self.folder / f"job-{job}.json") or False)
        return job, report[0], [MINORS.index(minor) for minor in report[1]]

    def wait_for_idle(self, expected):
        """`expected` is NVML indexes by job."""
        uuids = {(job, f"GPU-{index}") for job, indexes in expected.items() for index in indexes}

        def agrees(page):
            idle = [it.labels for it in page.select("jobbus_job_gpu_idle_seconds") if it.value]
            counts = {job: len(indexes) for job, indexes in expected.items()}
            return {(it["job_id"], it["uuid"]) for it in idle} == uuids and (
                page.by("job_id", "jobbus_job_idle_gpus") == counts
            )

        return self.daemon.wait_for(agrees)

    def faults(self):
        events = read_json_lines(self.folder / "events.jsonl")
        return [
            (it["job_id"], it["uuid"], it["code"]) for it in events if it["type"] == "job_gpu_fault"
        ]


def test_idle_gpus_strays_and_faults_go_to_the_right_jobs(make_sandbox):
    node = GpuNode(Slurm(make_sandbox(controllers=CONFINING), "22.05"), "gpu01")
    half_used, pid, (used, unused) = node.run_job("gpu:2")
    empty, other_pid, (untouched,) = node.run_job("gpu:1")
    assert {used, unused} != {0, 1}, "NVML's indexes would have been right by luck"

    node.nvml.set(used, utilization=90, processes={pid: 20 * GIB})
    page = node.wait_for_idle({half_used: [unused], empty: [untouched]})
    assert page.by("uuid", "jobbus_job_gpu_memory_used_bytes") == {f"GPU-{used}": 20 * GIB}
    assert page.total("jobbus_gpu_stray_processes") == 0
    node.daemon.wait_for(
        lambda page: (
            page.value("jobbus_job_gpu_utilization_ratio", job_id=half_used) == pytest.approx(0.45)
        )
    )
    assert node.daemon.log.count("from the File= lines of /etc/slurm/gres.conf") == 1

    node.nvml.xid(used, 31)
    node.nvml.xid(untouched, 48)
    expected = {(half_used, f"GPU-{used}", 31), (empty, f"GPU-{untouched}", 48)}
    eventually(lambda: sorted(node.faults()) == sorted(expected))

    node.nvml.set(unused, utilization=70, processes={other_pid: GIB})
    node.daemon.wait_for(
        lambda page: (
            page.by("uuid", "jobbus_gpu_stray_processes") == {f"GPU-{unused}": 1}
            and page.by("job_id", "jobbus_job_stray_gpu_processes") == {empty: 1}
        )
    )
    node.wait_for_idle({half_used: [unused], empty: [untouched]})


@pytest.mark.parametrize(
    "lines",
    [
        [
            "Type=a100 File=/dev/nvidia[3,0]",
            "Type=t4 File=/dev/nvidia2",
            "Type=t4 File=/dev/nvidia1",
        ],
        ["Type=t4 File=/dev/nvidia[0,2]", "Type=a100 File=/dev/nvidia[1,3]"],
    ],
    ids=["files out of order", "types in another order than slurm.conf's"],
)
def test_auto_numbers_cards_as_slurm_does(make_sandbox, lines):
    gres = ["NodeName=gpu01 Name=gpu Type=a100 File=/dev/nvidia[0-3]"]
    gres += [f"NodeName=gpu[02-05] Name=gpu {line}" for line in lines]
    slurm = Slurm(make_sandbox(controllers=CONFINING), "22.05", gres="\n".join(gres))
    node = GpuNode(slurm, "gpu02")
    jobs = [node.run_job(f"gpu:{kind}:1") for kind in ("a100", "t4", "a100")]
    node.wait_for_idle({job: indexes for job, _, indexes in jobs})
