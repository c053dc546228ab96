import json
from collections import Counter
from pathlib import Path

import pytest

from jobbus.model import GpuGrant
from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.jobs import JobReader
from jobbus_plugins.collectors.slurm.nodes import read_nodes

RECORDINGS = Path(__file__).parents[3] / "data" / "slurm"
RELEASES = ["22.05", "24.11", "26.05"]
MIB = 1 << 20


def refuse(*problem):
    raise AssertionError(problem)


def recorded(release):
    jobs = JobReader().read([(RECORDINGS / release / "jobs.json").read_bytes()], refuse)
    return {job.id: job for job in jobs}


def one_job(**fields):
    record = {"job_id": 7, "job_state": ["RUNNING"], "nodes": "n1"} | fields
    (job,) = JobReader().read([json.dumps({"jobs": [record]}).encode()], refuse)
    return job


def totals(jobs):
    running = [job for job in jobs if job.state == "running"]
    cut = [job for job in jobs if job.array and job.array.truncated]
    tasks = Counter()
    for job in jobs:
        tasks[job.native_state] += 0 if job in cut else job.tasks
    return {
        "records": len(jobs),
        "records_by_state": Counter(job.native_state for job in jobs),
        "tasks_by_state": +tasks,
        "truncated_arrays_not_in_tasks": [int(job.array.id) for job in cut],
        "running": {
            "jobs": len(running),
            "cpus": sum(job.cpus for job in running),
            "gpus": sum(job.gpus for job in running),
            "memory_mib": sum(job.memory_bytes or 0 for job in running) / MIB,
        },
    }


def test_every_shared_jobs_file_gives_its_expected_totals(shared_data):
    releases = set()
    for listing in sorted(shared_data.glob("*/slurm/*/expected.json")):
        for name, expected in json.loads(listing.read_text()).items():
            reply = (listing.parent / name).read_bytes()
            if expected["errors"]:
                with pytest.raises(PluginError, match="is slurmctld running"):
                    JobReader().read([reply], refuse)
                continue
            found = totals(JobReader().read([reply], refuse))
            expected["running"] = {key: expected["running"][key] for key in found["running"]}
            assert found == {key: expected[key] for key in found}, listing.parent / name
            releases.add(expected["release"][:5])
    assert releases >= {"21.08", "22.05", "23.02", "23.11", "24.05", "24.11", "25.11", "26.05"}


def test_every_shared_nodes_file_is_read_whole(shared_data):
    patterns = ["*node*.json", "clockwork-sinfo.json", "rivos-sinfo.json"]
    paths = [path for each in patterns for path in shared_data.glob(f"*/slurm/*/{each}")]
    paths = [path for path in paths if "job" not in path.name]
    assert len(paths) > 10
    for path in paths:
        records = json.loads(path.read_bytes())["nodes"]
        nodes = read_nodes([path.read_bytes()], refuse)
        assert [node.name for node in nodes] == [record["name"] for record in records]
        assert [node.cpus.allocated for node in nodes] == [it["alloc_cpus"] for it in records]


@pytest.mark.parametrize("release", RELEASES)
def test_gpus_come_with_their_node_type_and_index(release):
    job = recorded(release)["2"]
    (placement,) = job.placements
    assert (job.gpus, placement.node) == (2, "gpu01")
    assert placement.gpus == (GpuGrant(2, "a100", (0, 1)),)
    assert placement.keys[0] == "2"
    assert len(placement.keys) == (2 if release == "26.05" else 1)


@pytest.mark.parametrize("release", RELEASES)
def test_endings_have_their_outcome_and_exit_code(release):
    ended = [job for job in recorded(release).values() if job.state == "ended"]
    found = {(job.outcome, job.exit_code, job.signal) for job in ended}
    assert {("completed", 0, None), ("failed", 3, None), ("cancelled", None, None)} <= found
    assert "timeout" in {job.outcome for job in ended}


@pytest.mark.parametrize("release", RELEASES)
def test_a_pending_job_has_a_reason_and_no_forecast_times(release):
    pending = [job for job in recorded(release).values() if job.state == "pending"]
    assert {"JobHeldUser", "JobArrayTaskLimit"} <= {job.reason for job in pending}
    assert {(job.start_time, job.end_time, job.placements) for job in pending} == {(None, None, ())}


@pytest.mark.parametrize("release", RELEASES)
def test_ids_are_spelt_as_users_spell_them(release):
    jobs = recorded(release)
    assert [job_id.partition("+")[2] for job_id in jobs if "+" in job_id] == ["0", "1"]
    (limited,) = [job for job in jobs.values() if job.id.endswith("[3-99%3]")]
    assert limited.tasks == 97
    assert jobs[f"{limited.array.id}_0"].tasks == 1


@pytest.mark.parametrize("release", RELEASES)
def test_a_name_that_is_not_utf8_stays_text(release):
    assert sum("\ufffd" in job.name for job in recorded(release).values()) == 1


@pytest.mark.parametrize(
    ("request_fields", "gpus"),
    [
        ({"tres_req_str": "cpu=1,gres/gpu=3,gres/gpu:a100=2"}, 3),
        ({"tres_per_job": "gres/gpu:a100:2,gres/gpu:t4:1"}, 3),
        ({"tres_per_node": "gres:gpu:2", "node_count": 3}, 6),
        ({"tres_per_task": "cpu=2,gres/gpu=1", "tasks": 4}, 4),
        ({"tres_per_socket": "gres/gpu:2", "sockets_per_node": 2, "node_count": 2}, 8),
        ({"tres_per_node": "gres/shard:4"}, 0),
    ],
)
def test_a_pending_job_has_the_gpus_that_it_asks_for(request_fields, gpus):
    assert one_job(job_state="PENDING", nodes="", **request_fields).gpus == gpus


@pytest.mark.parametrize(
    "limit", [None, 525600, 0xFFFFFFFF, {"set": False, "infinite": True, "number": 0}]
)
def test_every_spelling_of_no_time_limit(limit):
    assert one_job(time_limit=limit).time_limit is None


@pytest.mark.parametrize("figure", [1 << 64, -1 << 64, {"set": True, "number": 1 << 64}])
def test_a_figure_past_64_bits_is_unknown_and_fails_no_poll(figure):
    assert one_job(cpus=figure).cpus is None


@pytest.mark.parametrize(
    ("flags", "state"),
    [
        ("CONFIGURING", "running"),
        ("COMPLETING", "unknown"),
        ("REQUEUE_HOLD", "pending"),
        (["PENDING", "COMPLETING"], "pending"),
        (["FAILED", "COMPLETING"], "unknown"),
        (["RUNNING", "A_FUTURE_FLAG"], "running"),
        (["A_FUTURE_STATE"], "unknown"),
    ],
)
def test_states_and_flags(flags, state):
    assert one_job(job_state=flags).state == state


@pytest.mark.parametrize(
    ("state", "work_dir"),
    [("RUNNING", "/data"), ("SUSPENDED", "/data"), ("PENDING", ""), ("COMPLETED", "")],
)
def test_only_a_job_on_its_nodes_keeps_its_folder(state, work_dir):
    assert one_job(job_state=[state], current_working_directory="/data").work_dir == work_dir


@pytest.mark.parametrize("release", RELEASES)
def test_every_release_names_the_folder(release):
    assert {job.work_dir[:1] for job in recorded(release).values() if job.active} == {"/"}


def test_a_node_has_a_host_name_only_where_it_differs():
    records = [{"name": "n1", "state": "idle", "hostname": it} for it in ("n1", "box7", None)]
    nodes = read_nodes([json.dumps({"nodes": records}).encode()], refuse)
    assert [node.host for node in nodes] == ["", "box7", ""]


@pytest.mark.parametrize("state", ["REVOKED", ["PENDING", "REVOKED"]])
def test_a_job_that_runs_elsewhere_in_the_federation_neither_waits_nor_starts_here(state):
    job = one_job(job_state=state, nodes="", start_time=100)
    assert (job.state, job.start_time) == ("unknown", None)


def test_no_time_limit_as_the_complex_parser_spells_it():
    assert one_job(time_limit="Infinity").time_limit is None


@pytest.mark.parametrize(
    ("flag", "available"), [("POWER_DOWN", False), ("POWERING_DOWN", False), ("POWERED_DOWN", True)]
)
def test_a_node_takes_no_jobs_until_it_has_powered_down(flag, available):
    reply = json.dumps({"nodes": [{"name": "n1", "state": ["IDLE", flag]}]}).encode()
    assert [node.available for node in read_nodes([reply], refuse)] == [available]


@pytest.mark.parametrize(
    ("detail", "gpus"),
    [(["gpu:3090(CNT:2)", "gpu:a100(CNT:8)"], [2, 8]), ([None, "gpu:a100:1(IDX:3)"], [0, 1])],
)
def test_gpus_with_no_device_files_and_nodes_with_no_gres(detail, gpus):
    job = one_job(nodes="n[1-2]", start_time=100, gres_detail=detail)
    assert [sum(grant.count for grant in it.gpus) for it in job.placements] == gpus
    assert job.gpus == sum(gpus)


def test_what_is_free_on_a_blocked_node_is_reserved():
    reply = {"nodes": [{"name": "n1", "state": ["IDLE", "BLOCKED"], "cpus": 8}]}
    (node,) = read_nodes([json.dumps(reply).encode()], refuse)
    assert (node.available, node.reserved) == (True, True)


@pytest.mark.parametrize("shards", ["shard:4(0/0,0/0,2/4,2/4)", "shard:4"])
def test_untyped_shards_take_cards_of_the_right_type(shards):
    record = {"name": "n1", "state": ["MIXED"], "cpus": 8, "gres": "gpu:a100:2,gpu:t4:2,shard:8"}
    record["gres_used"] = f"gpu:a100:2(IDX:0-1),gpu:t4:0(IDX:N/A),{shards}"
    (node,) = read_nodes([json.dumps({"nodes": [record]}).encode()], refuse)
    assert {name: it.allocated for name, it in node.gpus.items()} == {"a100": 2, "t4": 2}
