"""One workflow, as a job and as meters."""

import base64
import gzip
import json

import msgspec
import pytest

from jobbus.model import MAX_METERS, GpuGrant, Progress, Queue
from jobbus_plugins.collectors.argo import steps
from jobbus_plugins.collectors.argo.jobs import job_of
from jobbus_plugins.collectors.argo.pods import place
from jobbus_plugins.collectors.argo.schema import Workflow
from jobbus_plugins.common.kubernetes.schema import Pod
from tests.support.workflows import ARGO, CREATED, container, pod, stamp, step, workflow

STATES = {None: "pending", "Running": "running"}


def counts(meter):
    return meter.done, meter.total


def packed(content):
    return base64.b64encode(gzip.compress(content, 1)).decode()


def test_public_workflows(shared_data, server, open_argo):
    folder = shared_data / "public" / "argo"
    answers = json.loads((folder / "expected.json").read_text())
    assert len(answers) >= 15
    for name, expected in answers.items():
        content = json.loads((folder / name).read_text())
        server.workflows = (content["items"] or []) if "items" in content else [content]
        argo = open_argo()
        events = argo.collect()
        jobs = {job.name: job for job in events[Queue].jobs}
        wholes = {it.job_id: counts(it.meters[0]) for it in events[Progress].jobs if it.meters}
        assert (len(jobs), argo.drops) == (len(expected), {}), name
        for answer, described in zip(expected, server.workflows, strict=True):
            job = jobs[answer["name"]]
            assert job.state == STATES.get(answer["phase"], "ended"), name
            assert job.native_state == (answer["phase"] or "")
            if job.active:
                figure = steps.fraction(answer["progress"] or answer["progress_from_nodes"])
                assert wholes.get(job.id) == figure, name
            read = msgspec.convert(described, Workflow)
            nodes = steps.read_nodes(read.status)
            summed = steps.whole_meter("", nodes, "", 0)
            assert len(nodes) == answer["nodes"]
            assert job_of(read, nodes, []).expected_seconds == answer["estimatedDuration"]
            assert (summed and counts(summed)) == steps.fraction(
                answer["progress_from_nodes"] or ""
            )
        if "qhb59" in name:
            assert (job.outcome, job.template) == ("oom", "numpy-benchmark")


def test_a_running_workflow(read):
    job, meters, _ = read(
        workflow(
            steps=[step("a", "Succeeded"), step("b", hostNodeName="n1"), step("c", progress="5/9")],
            metadata={"labels": {f"{ARGO}cron-workflow": "nightly", f"{ARGO}creator": "someone"}},
            storedWorkflowTemplateSpec={"activeDeadlineSeconds": 600},
            estimatedDuration=300,
            progress="6/11",
        )
    )
    assert (job.id, job.queue, job.template, job.user) == ("ml/w", "ml", "nightly", "")
    assert (job.submit_time, job.start_time, job.end_time) == (CREATED, CREATED + 5, None)
    assert (job.time_limit, job.expected_seconds, job.cpus, job.gpus) == (600, 300, None, None)
    assert [it.node for it in job.placements] == ["n1"]
    assert {name: (it.source, it.whole, *counts(it)) for name, it in meters.items()} == {
        "steps": ("steps", True, 6, 11),
        "step/b": ("steps", False, 0, 1),
        "step/c": ("report", False, 5, 9),
    }


@pytest.mark.parametrize(
    ("described", "expected"),
    [
        (workflow(phase=""), ("pending", "new")),
        (workflow(phase="Pending", message="Waiting for ml/Mutex/m lock"), ("pending", "lock")),
        (workflow(spec={"suspend": True}), ("suspended", "")),
        (workflow(spec={"suspend": True}, steps=[step("a")]), ("running", "")),
        (workflow(steps=[step("approve", type="Suspend")]), ("suspended", "")),
        (workflow(phase="Novel"), ("unknown", "")),
    ],
)
def test_states(read, described, expected):
    job = read(described)[0]
    assert (job.state, job.reason) == expected
    assert (job.start_time is None) == (job.state == "pending")


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"spec": {"shutdown": "Terminate"}}, "cancelled"),
        ({"message": "Step exceeded its deadline"}, "timeout"),
        ({"message": "retry exceeded workflow deadline 2026-01-01 00:00:00 +0000 UTC"}, "timeout"),
        ({"message": "child 'w-1' failed"}, "failed"),
    ],
)
def test_outcomes(read, fields, outcome):
    assert read(workflow(phase="Failed", **fields))[0].outcome == outcome


def test_a_templates_timeout_is_a_timeout(server, open_argo):
    argo = open_argo()
    for phase in ("Running", "Failed"):
        server.workflows = [workflow(phase=phase, steps=[step("a", phase, message="timeout")])]
        (server.archived["ml/w"],) = server.workflows
        (job,) = argo.collect()[Queue].jobs
    assert job.outcome == "timeout"


@pytest.mark.parametrize(
    "text", ["5/0", "7/5", "0/0", "2026/01/05", "-1/3", "٣/٤", "9" * 5000 + "/1"]
)
def test_a_bad_fraction_makes_no_figure(read, text):
    assert read(workflow(progress=text))[1] == {}


def test_weights(read):
    graph = [
        step("setup", "Succeeded"),
        step("odd", "Pending", parameters={"n": "nan"}),
        step("big", progress="1/4", parameters={"n": "800"}),
        step("retry", type="Retry", children=["w-try0", "w-try1"], parameters={"n": "198"}),
        step("try0", "Failed", parameters={"n": "198"}),
        step("try1", "Succeeded", parameters={"n": "198"}),
    ]
    plain = workflow(steps=graph, progress="3/8")
    assert counts(read(plain, weight_parameter="n")[1]["steps"]) == (1 + 200 + 198, 1000)
    assert counts(read(plain, weight_parameter="absent")[1]["steps"]) == (3, 8)
    own = workflow(steps=graph, metadata={"annotations": {"jobbus/weight-parameter": "n"}})
    assert read(own, weight_parameter="absent")[1]["steps"].total == 1000


def test_step_meters_are_bounded_distinct_and_keep_loop_items_out(read):
    many = [step("fit(0:key=secret)", node_id=f"w-{number}") for number in range(100)]
    _, meters, _ = read(workflow(steps=[*many, step("last", progress="1/5")]))
    assert len(meters) == MAX_METERS
    assert {"step/last", "step/fit(0)-0"} < meters.keys()


def test_compressed_nodes(read):
    nodes = json.dumps({"w-a": step("a", progress="2/3")}).encode()
    assert counts(read(workflow(compressedNodes=packed(nodes)))[1]["step/a"]) == (2, 3)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"offloadNodeStatusVersion": "fnv:1"}, "nodes_offloaded"),
        ({"compressedNodes": "KLUv/QAA"}, "nodes_unreadable"),
        ({"compressedNodes": packed(b"[]")}, "nodes_unreadable"),
        ({"compressedNodes": packed(b" " * 2000)}, "nodes_too_large"),
    ],
)
def test_without_nodes_argos_figure_stands(read, monkeypatch, fields, reason):
    monkeypatch.setattr(steps, "MAX_NODES_BYTES", 1000)
    _, meters, drops = read(workflow(progress="3/7", **fields), weight_parameter="n")
    assert ([counts(it) for it in meters.values()], drops) == ([(3, 7)], {reason: 1})


def test_the_last_step_to_fail_gives_the_outcome():
    late = {"finishedAt": stamp(CREATED + 9), "outputs": {"exitCode": "137"}}
    graph = [
        step("b", "Failed", message="OOMKilled (exit code 137)", **late),
        step("a", "Failed", message="Error (exit code 1)", finishedAt=stamp(CREATED + 8)),
    ]
    read = msgspec.convert(workflow(phase="Failed", steps=graph), Workflow)
    job = job_of(read, read.status.nodes, [])
    assert (job.outcome, job.exit_code) == ("oom", 137)


def test_what_a_pod_holds():
    main = container(
        requests={"cpu": "250m", "memory": "1.5Gi"},
        limits={"cpu": "8", "nvidia.com/gpu": "2", "nvidia.com/mig-1g.10gb": "1"},
    )
    before = [
        container("proxy", {"cpu": "100m", "memory": "1e3"}, restartPolicy="Always"),
        container("init", {"cpu": "2", "memory": "1M"}),
    ]
    held = place(msgspec.convert(pod("p", containers=[main], initContainers=before), Pod))
    assert (held.cpus, held.memory_bytes) == (2.1, (3 << 29) + 1000)
    assert set(held.gpus) == {GpuGrant(2), GpuGrant(1, "mig-1g.10gb")}
    sandboxed = pod("p", containers=[main], overhead={"cpu": "250m"})
    assert place(msgspec.convert(sandboxed, Pod)).cpus == 0.5
    bare = place(msgspec.convert(pod("p"), Pod))
    assert (bare.cpus, bare.memory_bytes, bare.gpus) == (None, None, ())
