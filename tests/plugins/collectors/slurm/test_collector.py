import json

import psutil
import pytest

from jobbus.model import Capacity, FairShare, Queue, SchedulerLatency, SchedulerStats, Supply
from jobbus.plugin import Deadline, Duration, PluginError
from jobbus_plugins.collectors.slurm import SlurmCollector
from tests.support.fake_slurm import RECORDINGS, FakeSlurm
from tests.support.waiting import eventually


@pytest.fixture
def slurm(tmp_path):
    return FakeSlurm(tmp_path)


@pytest.fixture
def collector(slurm, open_plugin):
    return lambda **settings: open_plugin(SlurmCollector, bin_dir=slurm.folder, **settings)


def test_a_poll_gives_the_queue_the_nodes_and_its_own_latency(collector):
    events = collector().collect()
    assert events[Queue].jobs
    assert {"gpu", "cpu"} <= set(events[Queue].queues)
    nodes = {node.name: node for node in events[Capacity].nodes}
    assert nodes["gpu01"].gpus["a100"].total == 4
    assert not nodes["cpu02"].available
    assert events[SchedulerLatency].operations.keys() == {"jobs", "nodes", "scheduler"}
    assert events[SchedulerStats].threads == 1
    assert FairShare not in events


@pytest.mark.parametrize(
    ("program", "script", "part", "kept"),
    [
        ("sdiag", "echo denied >&2; exit 1", "scheduler", FairShare),
        ("sdiag", "echo nonsense", "scheduler", FairShare),
        ("sshare", "exec sleep 600", "fairshare", SchedulerStats),
    ],
)
def test_failing_statistics_or_shares_cost_only_themselves(
    slurm, collector, caplog, program, script, part, kept
):
    slurm.script(program, script)
    bench = collector(collect=("jobs", "nodes", "scheduler", "fairshare"), timeout=Duration(2))
    assert bench.collect().keys() == {Queue, Capacity, SchedulerLatency, kept}
    assert bench.drops == {f"{part}_failed": 1}
    assert f"cannot collect `{part}`" in caplog.text


def test_a_poll_with_nothing_to_show_fails(slurm, collector):
    (slurm.folder / "sshare").unlink()
    with pytest.raises(PluginError, match="sshare was not found"):
        collector(collect=("fairshare",)).collect()


def test_nodes_come_from_sinfo_where_scontrol_has_no_json(slurm, collector):
    slurm.script("scontrol", "echo \"scontrol: unrecognized option '--json'\" >&2; exit 1")
    slurm.prints("sinfo", RECORDINGS / "22.05" / "nodes.json")
    nodes = collector().collect()[Capacity].nodes
    assert Supply(4, 3) in [node.gpus.get("a100") for node in nodes]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo 'Unable to contact slurm controller' >&2; exit 1", "status 1: Unable to contact"),
        (f"cat {RECORDINGS}/22.05/controller-down.json", "is slurmctld running"),
        (f"head -c 9000 {RECORDINGS}/24.11/jobs.json", "not whole JSON"),
        (f"cat {RECORDINGS}/24.11/jobs.json; kill -9 $$", "killed by signal 9"),
        ("true", "the reply is empty"),
    ],
)
def test_a_failing_squeue_gives_no_queue_and_names_the_cause(slurm, collector, script, message):
    slurm.script("squeue", script)
    bench, events = collector(), []
    bench.context.deadline = Deadline(20)
    with pytest.raises(PluginError, match=message):
        events.extend(bench.plugin.collect())
    assert [type(event) for event in events] == [SchedulerLatency]


def test_a_missing_squeue_is_named(slurm, collector):
    (slurm.folder / "squeue").unlink()
    with pytest.raises(PluginError, match="squeue was not found"):
        collector().collect()


def test_a_hung_squeue_leaves_no_process(slurm, collector, tmp_path):
    slurm.script("squeue", f"trap '' TERM; sleep 600 & echo $$ $! >{tmp_path}/pids; wait")
    with pytest.raises(PluginError, match="timed out after 1s"):
        collector(timeout=Duration(1)).collect()

    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    squeue, child = map(int, (tmp_path / "pids").read_text().split())
    assert not psutil.pid_exists(squeue)
    eventually(lambda: is_gone(child))


def test_filters_in_the_environment_do_not_reach_squeue(slurm, collector, monkeypatch, tmp_path):
    monkeypatch.setenv("SQUEUE_USERS", "alice")
    slurm.script("squeue", f"""echo "$* $(env)" >{tmp_path}/seen; echo '{{"jobs": []}}'""")
    collector(env={"SLURM_CONF": "/other.conf"}).collect()
    seen = (tmp_path / "seen").read_text()
    assert seen.startswith("--json --all --states=all")
    assert "SQUEUE_USERS" not in seen
    assert "SLURM_CONF=/other.conf" in seen
    assert "SLURM_BITSTR_LEN=0" in seen
    assert "SQUEUE_LOCAL=1" in seen


@pytest.mark.parametrize("clusters", ["alpha,beta", "all"])
def test_a_collector_reads_one_cluster(collector, monkeypatch, clusters):
    monkeypatch.setenv("SLURM_CLUSTERS", clusters)
    with pytest.raises(PluginError, match="give each a collector of its own"):
        collector()
    assert collector(env={"SLURM_CLUSTERS": "alpha"}).collect()[Queue].jobs


def test_shares_are_of_the_same_cluster_as_the_jobs(slurm, collector):
    other = r"printf 'CLUSTER: beta\nelsewhere||||0.5|0.25\n'"
    slurm.script("sshare", f'case "$*" in *--clusters=beta) {other};; esac')
    bench = collector(collect=("fairshare",), env={"SLURM_CLUSTERS": "beta"})
    assert [share.account for share in bench.collect()[FairShare].shares] == ["elsewhere"]
    assert not bench.drops


def test_a_malformed_record_is_counted_and_marked_unreadable(slurm, collector, tmp_path):
    good = {"job_id": 1, "job_state": "RUNNING", "nodes": "n1"}
    jobs = [good, good | {"job_id": 2, "nodes": "n[1-"}, good | {"job_id": 3, "cpus": "many"}]
    (tmp_path / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    slurm.prints("squeue", tmp_path / "jobs.json")
    bench = collector()
    queue = bench.collect()[Queue]
    assert ([job.id for job in queue.jobs], sorted(queue.unreadable)) == (["1"], ["2", "3"])
    assert bench.drops == {"malformed_record": 2}


def test_one_users_scattered_arrays_are_counted_and_cost_nobody_else(slurm, collector, tmp_path):
    def array(number, user, indexes):
        identity = {"job_id": number, "array_job_id": number, "user_name": user}
        return identity | {"job_state": "PENDING", "array_task_string": indexes}

    jobs = [array(it, "eve", "0-599997:3") for it in range(1, 7)]
    jobs += [array(7, "eve", "0-3999998:2"), array(8, "bob", "0-1998:2")]
    (tmp_path / "jobs.json").write_text(json.dumps({"jobs": jobs}))
    slurm.prints("squeue", tmp_path / "jobs.json")
    bench = collector()
    listed = bench.collect()[Queue].jobs
    assert [it.tasks for it in listed] == [200_000] * 6 + [2_000_000, 1000]
    assert [len(it.array.indexes) for it in listed] == [200_000, *[0] * 6, 1000]
    assert bench.drops == {"scattered_array": 6}


@pytest.mark.parametrize(
    ("answer", "private"),
    [
        ("echo 'PrivateData = none'", set()),
        ("echo 'PrivateData = jobs,events'", {Queue}),
        ("echo 'PrivateData = nodes,usage'", {Capacity, FairShare}),
        ("echo 'PrivateData = users'", {FairShare}),
        ("exit 1", {Queue, Capacity, FairShare}),
    ],
)
def test_what_is_private_follows_private_data_and_is_everything_if_that_is_unknown(
    slurm, collector, answer, private
):
    nodes = RECORDINGS / "24.11" / "nodes.json"
    slurm.script("scontrol", f'case "$*" in *config) {answer};; *) cat {nodes};; esac')
    events = collector(collect=("jobs", "nodes", "fairshare")).collect()
    assert {kind for kind in (Queue, Capacity, FairShare) if events[kind].private} == private


def test_private_nodes_cost_only_themselves(slurm, collector, caplog):
    for program in ("scontrol", "sinfo"):
        slurm.script(program, "echo 'slurm_load_node error: Access/permission denied' >&2; exit 1")
    bench = collector()
    assert bench.collect().keys() == {Queue, SchedulerLatency, SchedulerStats}
    assert bench.drops["nodes_private"] == 1
    assert "needs the Operator role" in caplog.text
