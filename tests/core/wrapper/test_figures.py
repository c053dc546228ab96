"""The report against loads of a known size."""

import json
import os
from datetime import UTC, datetime

import pytest

from jobbus.wrapper.identity import identify
from tests.support.daemon import read_json_lines
from tests.support.nvml import GIB, as_cuda
from tests.support.waiting import eventually
from tests.support.wrapped import python, report_on

MIB = 1 << 20


def samples(folder, kind):
    return [line for line in read_json_lines(folder / "events.jsonl") if line["type"] == kind]


@pytest.fixture
def watched(wrap, tmp_path):
    """Start a command whose samples can be read while it runs."""
    (tmp_path / "j.yaml").write_text("sinks: {json: {path: events.jsonl, snapshots: true}}")
    return lambda *command, **how: wrap("-c", "j.yaml", "--report", "r.json", *command, **how)


def finish(wrapped, folder):
    status, errors = wrapped.finish()
    assert status == 0, errors
    return json.loads((folder / "r.json").read_text()), errors


def test_a_command_of_a_tenth_of_a_second(tmp_path):
    source = (
        "import os, time\n"
        "began = time.monotonic()\n"
        "block = b'x' * (60 << 20)\n"
        "del block\n"
        "while time.process_time() < 0.1: pass\n"
        "print(time.process_time(), time.monotonic() - began, flush=True)\n"
        "os._exit(0)"
    )
    result, report = report_on(tmp_path, *python(source))
    cpu, wall = map(float, result.stdout.split())
    assert cpu <= report["cpu_seconds"] + 1e-3 < cpu + 0.05
    assert wall <= report["wall_seconds"]
    assert 60 * MIB < report["peak_memory_bytes"] < 80 * MIB
    assert (report["gpus"], report["notes"], report["advice"]) == (None, [], [])


def test_ended_orphaned_and_surviving_children_all_count(tmp_path):
    source = """
import os, time
def burn():
    while time.process_time() < 0.2: pass
burnt, burning = os.pipe()
for kind in ("reaped", "orphaned", "surviving"):
    if not os.fork():
        if kind != "reaped" and os.fork():
            os._exit(0)
        os.setsid()
        burn()
        if kind == "surviving":
            supervisor = os.getppid()
            os.closerange(0, 10)
            while os.getppid() == supervisor: time.sleep(0.1)
        os._exit(0)
    os.wait()
os.close(burning)
os.read(burnt, 1)
"""
    _, report = report_on(tmp_path, *python(source))
    assert 0.56 < report["cpu_seconds"] < 0.75


def test_shared_pages_count_once_and_mapped_files_not_at_all(watched, tmp_path):
    source = """
import mmap, os, sys
shared = b"x" * (60 << 20)
os.fork(), os.fork()
own = b"y" * (20 << 20)
with open("data", "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
os.write(1, b".")
sys.stdin.read()
"""
    with (tmp_path / "data").open("wb") as data:
        data.truncate(150 * MIB)
    wrapped = watched(*python(source))
    wrapped.output.until("....")
    ready = datetime.now(UTC)

    def sampled():
        # The first to be published may have begun before the file was mapped.
        later = [
            it
            for it in samples(tmp_path, "node_usage")
            if datetime.fromisoformat(it["time"]) > ready
        ][1:]
        return any(it["groups"][0].get("memory_unreclaimable_bytes", 0) > 140 * MIB for it in later)

    eventually(sampled)
    report, _ = finish(wrapped, tmp_path)
    assert 140 * MIB < report["peak_memory_bytes"] < 165 * MIB


def test_the_files_sinks_apply_but_not_its_collectors_or_state(tmp_path):
    (tmp_path / "j.yaml").write_text(
        "cluster: lab\n"
        "state_dir: state\n"
        "collectors: {slurm: }\n"
        "sinks: {json: {path: events.jsonl}, screen: {type: json, include: job_ended}}"
    )
    result, report = report_on(tmp_path, "false", options=["-c", "j.yaml"])
    facts = {line["type"]: line for line in read_json_lines(tmp_path / "events.jsonl")}
    assert list(facts) == ["job_submitted", "job_started", "job_ended", "job_summary"]
    assert (facts["job_ended"]["exit_code"], facts["job_ended"]["cluster"]) == (1, "lab")
    assert facts["job_summary"]["cpu_seconds"] == report["cpu_seconds"]
    assert (result.stdout, report["warnings"]) == ("", [])
    assert '"type":"job_ended"' in result.stderr
    assert not (tmp_path / "state").exists()


def await_gpu_time(folder):
    def busy_twice():
        seen = [line for line in samples(folder, "gpu_usage") if "owner" in json.dumps(line)]
        return len({line["gpus"][1].get("busy_seconds") for line in seen} - {None}) > 1

    eventually(busy_twice)


SLURM = {"SLURM_JOB_ID": "9", "SLURM_JOB_START_TIME": "1", "SLURM_JOB_END_TIME": "1"}


@pytest.mark.parametrize(
    ("installed", "variables", "held", "efficiency"),
    [
        pytest.param(3, {}, None, 0.8, id="its processes tell"),
        pytest.param(3, SLURM | {"SLURM_JOB_GPUS": "1,2"}, 2, 0.4, id="by index"),
        pytest.param(2, SLURM | {"SLURM_JOB_GPUS": "5,6"}, 2, 0.4, id="renumbered"),
    ],
)
def test_gpus(watched, nvml, tmp_path, installed, variables, held, efficiency):
    nvml.install(installed)
    nvml.set(1, utilization=80)
    if installed > 2:
        nvml.set(0, utilization=100, processes={os.getpid(): 9 * GIB})
    wrapped = watched("sh", "-c", "echo ready $$; cat", env=as_cuda(nvml) | variables)
    # A process that is there before the GPUs are told apart would give its own a head start.
    eventually(lambda: bool(samples(tmp_path, "gpu_usage")))
    nvml.set(1, processes={wrapped.await_command().pid: 3 * GIB})
    await_gpu_time(tmp_path)
    report, errors = finish(wrapped, tmp_path)
    assert (report["gpus"], report["gpus_used"]) == (held, 1)
    assert report["gpu_efficiency"] == pytest.approx(efficiency, abs=0.02)
    assert report["peak_gpu_memory_bytes"] == 3 * GIB
    assert "3 GiB at most on one" in errors


def test_the_files_processor_settings_apply(watched, nvml, tmp_path):
    with (tmp_path / "j.yaml").open("a") as config:
        config.write("\nprocessors: {utilization: {idle_below: 0.9}}")
    nvml.set(1, utilization=80)
    wrapped = watched("sh", "-c", "echo ready $$; cat", env=as_cuda(nvml))
    nvml.set(1, processes={wrapped.await_command().pid: GIB})
    await_gpu_time(tmp_path)
    assert finish(wrapped, tmp_path)[0]["gpus_used"] == 0


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        ({"JOB_ID": "42", "PROCID": "3"}, "42-3-%j"),
        ({"JOB_ID": "1007", "ARRAY_JOB_ID": "1000", "ARRAY_TASK_ID": "7"}, "1000_7-0-%j"),
        ({"JOB_ID": "14", "JOB_ID_HET_GROUP_0": "13", "JOB_ID_HET_GROUP_1": "14"}, "13+1-0-%j"),
        ({"JOB_ID": "../42", "PROCID": "3"}, "PID-0-%j"),
    ],
)
def test_report_names(variables, name):
    identity = identify({f"SLURM_{key}": value for key, value in variables.items()})
    assert str(identity.fill("%j-%t-%%j")) == name.replace("PID", str(os.getpid()))
