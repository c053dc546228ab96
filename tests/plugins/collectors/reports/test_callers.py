import os
import shutil
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from jobbus.model import GroupUsage, NodeUsage, Owner
from jobbus.transport.codec import EnvelopeFactory
from jobbus_plugins.collectors.reports import callers
from tests.support.reports import PID, SLURM_SCOPE

UUID = "0a1b2c3d-0000-4000-8000-123456789abc"
REPORT = "progress=1/2"


def owners(node):
    return [(job.scheduler, job.key) for job in node.jobs().values()]


def check_refused(node, reason):
    assert node.post(REPORT)[0] == 403
    assert (node.bench.drops, node.jobs()) == ({reason: 1}, {})


@pytest.mark.parametrize(
    ("cgroup", "owner"),
    [
        (f"nomad.slice/share.slice/{UUID}.train.scope", ("nomad", UUID)),
        (f"kubepods/besteffort/pod{UUID}/container", ("kubernetes", UUID)),
        (f"{SLURM_SCOPE}/job_7/step_0/slurm/uid_0/job_8", ("slurm", "7")),
    ],
)
def test_the_outermost_cgroup_names_the_job(node, cgroup, owner):
    node.enter(cgroup)
    node.send(REPORT)
    assert owners(node) == [owner]


def test_each_v1_hierarchy_is_checked_under_its_own_mount(node):
    node.make_cgroup("cpu,cpuacct/slurm/uid_5/job_9")
    lines = "3:memory:/slurm/uid_5/job_8\n2:cpu,cpuacct:/slurm/uid_5/job_9/step_0\n0::/\n"
    (node.proc / f"{PID}/cgroup").write_text(lines)
    node.send(REPORT)
    assert owners(node) == [("slurm", "9")]


@pytest.mark.parametrize("writable", ["lent", "lent/slurm/uid_0"])
def test_a_folder_that_a_user_could_have_made_names_no_job(node, writable):
    node.enter("lent/slurm/uid_0/job_8")
    (node.cgroups / writable).chmod(0o775)
    check_refused(node, "not_in_a_job")


def test_in_a_cgroup_namespace_the_path_must_be_one_that_the_cgroup_collector_found(node):
    path = f"kubepods/besteffort/pod{UUID}"
    node.make_cgroup(path)
    usage = NodeUsage(clock=0.0, groups=(GroupUsage(owner=Owner("kubernetes", UUID), path=path),))
    node.bench.snapshots = [EnvelopeFactory("n1").stamp(usage, "lab", "cgroup", 30)]
    node.process(PID, cgroup=f"../../lent/kubepods/pod{UUID}")
    check_refused(node, "not_in_a_job")
    node.process(PID, cgroup=f"../../pod{UUID}/container")
    node.send(REPORT)
    assert owners(node) == [("kubernetes", UUID)]


def test_with_no_cgroup_the_outermost_step_names_the_job(node):
    node.step(10, "7.batch")
    node.process(11, name="a) S 1 (b", parent=10)
    node.step(12, "8.0", parent=11)
    node.process(PID, parent=12)
    node.send(REPORT)
    assert owners(node) == [("slurm", "7")]


@pytest.mark.parametrize(
    "flaw",
    [
        {"uids": (1000, 1000)},
        {"uids": (1000, 0)},
        {"name": "sudo"},
        {"title": "slurmstepd: [7.0]\0-u\0alice"},
        {"ticks": 501},
    ],
)
def test_a_title_alone_makes_no_step(node, flaw):
    node.step(10, "7.0", **flaw)
    node.process(PID, parent=10)
    check_refused(node, "not_in_a_job")


@pytest.mark.parametrize("sign", [{"ticks": 10**15}, {"uids": (54321, 54321)}])
def test_a_process_that_has_taken_the_callers_pid_is_not_the_caller(node, sign):
    node.enter_job(8, **sign)
    check_refused(node, "caller_unseen")


def test_a_caller_that_cannot_be_seen_is_told_so(node):
    node.end(PID)
    check_refused(node, "caller_unseen")


def test_a_connection_that_outlives_its_process_is_not_that_of_the_next_with_its_pid(node):
    with closing(socket.socket(socket.AF_UNIX)) as client:
        connect = f"import socket; socket.socket(fileno={client.fileno()}).connect('{node.socket}')"
        with subprocess.Popen([sys.executable, "-c", connect], pass_fds=[client.fileno()]) as child:
            node.process(child.pid, cgroup=f"{SLURM_SCOPE}/job_7")
        try:
            os.close(client.getsockopt(socket.SOL_SOCKET, callers._SO_PEERPIDFD))
        except OSError:
            pytest.skip("needs Linux 6.5")
        client.sendall(b"POST /v1/progress?done=1 HTTP/1.0\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.0 403"
    assert node.bench.drops == {"caller_unseen": 1}


def test_a_quiet_job_stays_until_its_cgroup_has_gone(make_node):
    node = make_node(forget_after=1e-9)
    node.send(REPORT)
    assert node.counts() == node.counts() == {"job": (1, 2)}
    shutil.rmtree(node.cgroups / SLURM_SCOPE / "job_7")
    assert node.jobs() == {}


def test_a_cgroup_made_anew_starts_from_nothing(node):
    node.send("increment=5&key=a", "increment=5&key=b")
    (node.cgroups / SLURM_SCOPE / "job_7").rename(node.cgroups / "keeps-its-inode")
    node.enter_job(7)
    node.send("increment=5&key=a")
    assert node.counts() == {"job": (5, None)}


def test_an_allocation_stays_while_any_task_that_reported_does(node):
    for task in ("first", "second"):
        node.enter(f"nomad/{UUID}.{task}")
        node.send("increment=1")
    (node.cgroups / f"nomad/{UUID}.second").rmdir()
    assert node.counts(UUID) == {"job": (2, None)}
    (node.cgroups / f"nomad/{UUID}.first").rmdir()
    assert node.jobs() == {}


def test_a_job_stays_until_the_last_of_its_steps_has_gone(node):
    node.step(10, "7.batch")
    for pid in (11, 12):
        node.step(pid, f"7.{pid}")
        node.process(PID, parent=pid)
        node.send("increment=1")
        node.end(pid)
    assert node.counts() == {"job": (2, None)}
    node.step(10, "8.batch", ticks=600)
    assert node.jobs() == {}
