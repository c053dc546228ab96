"""The real Job controller and scheduler. The tests play the kubelet."""

import json
import time
from contextlib import closing
from datetime import datetime

import pytest

from jobbus.model import Capacity, Queue
from jobbus.plugin import Duration
from jobbus_plugins.collectors.kubernetes_jobs import KubernetesJobsCollector
from tests.live.kube import JOBS, PODS, Kube
from tests.live.test_argo import RBAC, start_kube  # noqa: F401
from tests.support.daemon import fetch, read_json_lines, run_jobbus
from tests.support.waiting import eventually
from tests.support.workflows import container, stamp

NODE = "/api/v1/nodes/gpu-1"
INDEX = "batch.kubernetes.io/job-completion-index"
GIB = 1 << 30


class Cluster:
    """One node with 32 CPUs, 64 GiB and 4 GPUs. `printed` is what each pod's log holds."""

    def __init__(self, kube, http_stub):
        self.kube, self.printed = kube.start_controllers(), []
        kube.add_node("gpu-1", http_stub, lambda it: it.reply("".join(self.printed).encode()))
        room = {"cpu": "32", "memory": "64Gi", "pods": "110", "nvidia.com/gpu": "4"}
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": room, "allocatable": room, "conditions": ready}
        kube.call("PATCH", f"{NODE}/status", {"status": status})
        kube.call("PATCH", NODE, {"spec": {"taints": None}})

    def submit(self, name, gpus, labels=None, **spec):
        limits = {"cpu": "1", "memory": "1Gi", "nvidia.com/gpu": str(gpus)}
        template = {"spec": {"restartPolicy": "Never", "containers": [container(limits=limits)]}}
        job = {"metadata": {"name": name, "labels": labels}, "spec": spec | {"template": template}}
        self.kube.call("POST", JOBS.format("ml"), job)

    def placed_pod(self, job, index=None):
        selector = f"job-name={job}" + ("" if index is None else f",{INDEX}={index}")
        query = f"labelSelector={selector}&fieldSelector=spec.nodeName=gpu-1,status.phase=Pending"
        return eventually(
            lambda: self.kube.call("GET", f"{PODS.format('ml')}?{query}")["items"] or False
        )[0]["metadata"]["name"]

    def run(self, job, index=None, ago=0):
        """Start a pod once it is placed. Return a function that ends it."""
        pod, started = self.placed_pod(job, index), {"startedAt": stamp(time.time() - ago)}
        self._set(pod, "Running", running=started)

        def end(code=0, reason="Completed"):
            ending = {"exitCode": code, "reason": reason, "finishedAt": stamp(time.time())}
            self._set(pod, "Failed" if code else "Succeeded", terminated=started | ending)

        return end

    def story(self):
        """The status that `kubectl get jobs` gives each."""
        rows = self.kube.kubectl("get", "jobs", "-n", "ml", "--no-headers").splitlines()
        return {it.split()[0]: tuple(it.split()[1:3]) for it in rows}

    def _set(self, pod, phase, **state):
        status = {"name": "main", "image": "none", "imageID": "", "ready": False, "restartCount": 0}
        body = {"status": {"phase": phase, "containerStatuses": [status | {"state": state}]}}
        self.kube.call("PATCH", f"{PODS.format('ml')}/{pod}/status", body)


@pytest.fixture
def cluster(tmp_path, cleanup, http_stub):
    kube = cleanup.enter_context(closing(Kube(tmp_path / "kube"))).start(argo=False)
    return Cluster(kube, http_stub)


@pytest.fixture
def watch(cluster, start_daemon):
    """A daemon with the shipped roles, and no other rights."""
    kube = cluster.kube
    kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": "jobbus"}})
    kube.apply(RBAC.read_text())
    kube.kubectl(
        *("create", "clusterrolebinding", "logs", "--clusterrole=jobbus-logs"),
        "--serviceaccount=jobbus:jobbus",
    )
    path = kube.kubeconfig("jobbus", {"token": kube.account_token("jobbus", "jobbus")})
    often = {"interval": "300ms", "timeout": "5s", "ttl": "30s"}
    config = {"kubernetes_jobs": {"kubeconfig": str(path)} | often, "logs": often}
    sinks = "sinks: {prometheus: {}, web: {}, json: {path: facts.jsonl}}"
    daemon = start_daemon(f"collectors: {json.dumps(config)}\n{sinks}")
    daemon.wait_for(lambda it: it.value("jobbus_collector_up", collector="kubernetes_jobs") == 1)
    return daemon


def api(path):
    status, _, body = fetch(f"http://127.0.0.1:9782/api/v1/{path}")
    assert status == 200, body
    return json.loads(body)


def listed():
    jobs = api("jobs")["jobs"]
    return {it["name"]: it.get("outcome") or it.get("reason") or it["state"] for it in jobs}


def wait_until_equal(read, expected):
    def agrees():
        assert read() == expected

    eventually(agrees, 60)


def test_six_jobs_go_as_kubectl_says(cluster, watch, tmp_path):
    cluster.submit("ok", 1, backoffLimit=0)
    cluster.submit("oom", 0, backoffLimit=0)
    indexed = {"completionMode": "Indexed", "completions": 6, "backoffLimitPerIndex": 0}
    cluster.submit("indexed", 1, parallelism=3, **indexed)
    cluster.submit("too-big", 8, backoffLimit=0)
    cluster.submit("suspended", 1, suspend=True)
    starting = dict.fromkeys(["ok", "oom", "indexed"], "starting")
    waiting = {"too-big": "unschedulable", "suspended": "suspended"}
    wait_until_equal(listed, starting | waiting)
    cluster.submit("deadline", 8, activeDeadlineSeconds=3)

    endings = [
        cluster.run("ok"),
        cluster.run("oom"),
        *(cluster.run("indexed", it) for it in range(3)),
    ]
    running = dict.fromkeys(starting, "running")
    wait_until_equal(listed, running | waiting | {"deadline": "timeout"})
    page = watch.wait_for(lambda it: it.by("state", "jobbus_node_gpus") == {"allocated": 4})
    described = cluster.kube.kubectl("describe", "node", "gpu-1").split("Allocated resources")[1]
    held = {words[0]: words[1] for it in described.splitlines() if len(words := it.split()) > 2}
    assert (held["cpu"], held["memory"], held["nvidia.com/gpu"]) == ("5", "5Gi", "4")
    assert page.by("state", "jobbus_node_cpus") == {"allocated": 5, "idle": 27}
    assert page.value("jobbus_cluster_memory_bytes", state="allocated") == 5 * GIB
    assert page.by("queue", "jobbus_pending_gpus") == {"ml": 9}

    for end, how in zip(endings, [(), (137, "OOMKilled"), (), (3, "Error")], strict=False):
        end(*how)
    story = {"ok": ("Complete", "1/1"), "oom": ("Failed", "0/1"), "deadline": ("Failed", "0/1")}
    story |= {"indexed": ("Running", "1/6"), "too-big": ("Running", "0/1")}
    wait_until_equal(cluster.story, story | {"suspended": ("Suspended", "0/1")})
    ended = {"ok": "completed", "oom": "oom", "deadline": "timeout"}
    wait_until_equal(listed, waiting | ended | {"indexed": "running"})
    share = pytest.approx(1 / 6)
    watch.wait_for(lambda it: it.by("job_id", "jobbus_job_progress_ratio") == {"ml/indexed": share})

    endings[-1]()
    for index in range(3, 6):
        cluster.run("indexed", index)()
    wait_until_equal(lambda: cluster.story()["indexed"], ("Failed", "5/6"))
    cluster.kube.kubectl("delete", "job", "-n", "ml", "too-big")
    ended |= {"indexed": "failed", "too-big": "cancelled"}

    def history():
        return {it["name"]: it["outcome"] for it in api("history")["jobs"]}

    wait_until_equal(history, ended)
    facts = [it for it in read_json_lines(tmp_path / "facts.jsonl") if it["type"] == "job_ended"]
    codes = {it["job_id"]: it.get("exit_code") for it in facts}
    assert (len(facts), codes["ml/oom"], codes["ml/indexed"]) == (5, 137, 3)
    status = cluster.kube.call("GET", f"{JOBS.format('ml')}/ok")["status"]
    (row,) = api("history?name=ok")["jobs"]
    assert row["end_time"] == datetime.fromisoformat(status["completionTime"]).timestamp()
    assert (row["gpus"], row["scheduler"], row["id"]) == (1, "kubernetes_jobs", "ml/ok")


def test_a_queued_job_its_log_and_its_limit(cluster, watch):
    kueue = {"kueue.x-k8s.io/queue-name": "team-a"}
    cluster.submit("train", 1, kueue, suspend=True, activeDeadlineSeconds=600)
    wait_until_equal(listed, {"train": "queued"})
    path = f"{JOBS.format('ml')}/train"
    cluster.kube.call("PATCH", path, {"spec": {"suspend": False}})
    cluster.printed.append(f"{stamp(time.time())} 25%|##5   | 10/40 [00:50<02:30, 5.00s/it]\n")
    cluster.run("train")
    page = watch.wait_for(lambda it: it.value("jobbus_job_progress_ratio") == 0.25)
    assert page.value("jobbus_job_info", queue="team-a") == 1
    assert 570 < page.value("jobbus_job_time_limit_seconds") <= 600

    cluster.kube.call("PATCH", path, {"spec": {"suspend": True}})  # as Kueue preempts it
    eventually(lambda: "Terminating" in cluster.kube.kubectl("get", "pods", "-n", "ml"))
    cluster.kube.kubectl("delete", "pods", "--all", "-n", "ml", "--force", "--grace-period=0")
    wait_until_equal(listed, {"train": "queued"})
    watch.wait_for(lambda it: it.by("cause", "jobbus_jobs_requeued_total") == {"preempted": 1})

    cluster.kube.kubectl("cordon", "gpu-1")
    watch.wait_for(lambda it: it.by("reason", "jobbus_node_unavailable_info") == {"cordoned": 1})
    (node,) = json.loads(run_jobbus("nodes", "--json").stdout)["nodes"]
    theirs = cluster.kube.kubectl("get", "nodes", "--no-headers").split()[1]
    assert (node["state"], node["native_state"], node["gpus"]["unavailable"]) == (
        "drained",
        theirs,
        4,
    )


def test_a_restart_changes_nothing_though_the_pods_have_gone(cluster, start_daemon):
    path = cluster.kube.kubeconfig("admin", "admin")
    config = f"collectors: {{kubernetes_jobs: {{kubeconfig: {path}, interval: 1s, ttl: 30s}}}}"

    def start(name="jobbus"):
        daemon = start_daemon(config + "\nsinks: {web: {}, prometheus: {}}", name)
        daemon.wait_for(lambda it: it.select("jobbus_node_info"))
        return daemon

    def rows():
        fields = ("name", "outcome", "exit_code", "start_time")
        return sorted(tuple(map(it.get, fields)) for it in api("history")["jobs"])

    daemon = start()
    cluster.submit("oom", 1, backoffLimit=0)
    cluster.submit("many", 1, completions=2)
    cluster.run("oom", ago=100)(137, "OOMKilled")
    cluster.run("many", ago=50)()
    finish = cluster.run("many")
    wait_until_equal(listed, {"oom": "oom", "many": "running"})
    before, started = (
        eventually(lambda: rows() or False),
        api("jobs/ml%2Fmany")["job"]["start_time"],
    )
    daemon.stop()
    cluster.kube.kubectl("delete", "pods", "-n", "ml", "--field-selector=status.phase!=Running")
    daemon = start()
    finish()
    wait_until_equal(rows, [("many", "completed", 0, started), *before])
    daemon.stop()
    start("newcomer")
    wait_until_equal(listed, {"many": "completed"})


def test_rights_in_one_namespace_give_its_jobs_and_no_nodes(start_kube, open_plugin):  # noqa: F811
    kube = start_kube(argo=False)
    settings = {"kubeconfig": kube.kubeconfig("m", "monitor"), "namespaces": ("ml",)}
    events = open_plugin(KubernetesJobsCollector, interval=Duration(0.3), **settings).collect()
    assert Queue in events
    assert Capacity not in events
    _, error = open_plugin(KubernetesJobsCollector, nodes=True, **settings).collect_until_failure()
    assert "list and watch on nodes" in error
