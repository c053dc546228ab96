"""A real Kubernetes API. The tests play Argo's controller, and a stub the kubelet."""

import base64
import json
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from jobbus.model import Progress, Queue
from jobbus.plugin import Deadline, Duration, LogUnreadableError, Secret
from jobbus_plugins.collectors.argo import ArgoCollector
from jobbus_plugins.common.kubernetes import kubeconfig
from tests.live.kube import PODS, WORKFLOWS, Kube
from tests.support.daemon import read_json_lines, run_jobbus
from tests.support.waiting import eventually
from tests.support.workflows import ARGO, container, pod, stamp, status, step, workflow

RBAC = Path(__file__).parents[2] / "configs" / "kubernetes" / "rbac.yaml"
ROLES = "/apis/rbac.authorization.k8s.io/v1/namespaces/ml/roles"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/namespaces/ml/rolebindings"
ML = WORKFLOWS.format("ml")
CONFIG = """
node: {name}
collectors:
  argo:
    kubeconfig: {path}
    namespaces: [ml]
    lease: ml/jobbus
    interval: 300ms
    timeout: 3s
    ttl: 10m  # too long for anything to leave by expiry
sinks:
  prometheus: {{listen: "127.0.0.1:0"}}
  json: {{path: {name}.jsonl}}
"""


@pytest.fixture
def start_kube(tmp_path, cleanup, monkeypatch):
    """`monitor` has the rules of the shipped roles in `ml`, and no more."""
    monkeypatch.delenv("KUBECONFIG", raising=False)

    def start(*flags, **options):
        kube = cleanup.enter_context(closing(Kube(tmp_path / "kube"))).start(*flags, **options)
        rules = [rule for it in YAML(typ="safe").load_all(RBAC) for rule in it.get("rules", ())]
        kube.call("POST", ROLES, {"metadata": {"name": "jobbus"}, "rules": rules})
        bind(kube)
        return kube

    return start


@pytest.fixture
def open_argo(open_plugin):
    def opened(path, **settings):
        defaults = {"kubeconfig": path, "namespaces": ("ml",), "interval": Duration(0.3)}
        return open_plugin(ArgoCollector, **defaults | settings)

    return opened


def bind(kube):
    subjects = [{"kind": "User", "name": "monitor"}]
    role = {"kind": "Role", "name": "jobbus"}
    kube.call("POST", BINDINGS, {"metadata": {"name": "b"}, "subjects": subjects, "roleRef": role})
    eventually(lambda: kube.call("GET", PODS.format("ml"), token=kube.tokens["monitor"]))


def submit(kube, name, *arguments, **fields):
    kube.call("POST", ML, workflow(name, *arguments, **{"started": time.time()} | fields))


def advance(kube, name, *arguments, **fields):
    kube.call("PATCH", f"{ML}/{name}", {"status": status(*arguments, **fields)})


def finish(kube, name, phase):
    kube.call("PATCH", f"{ML}/{name}", {"status": {"phase": phase}})


def run_pod(kube, described):
    created = kube.call("POST", PODS.format("ml"), described)["metadata"]
    path = f"{PODS.format('ml')}/{created['name']}"
    kube.call("PATCH", f"{path}/status", {"status": {"phase": "Running"}})
    return path, created["uid"]


def wait_for_states(argo, expected):
    def agrees():
        events, error = argo.collect_until_failure()
        assert not error
        assert {job.name: job.outcome or job.state for job in events[Queue].jobs} == expected

    eventually(agrees)


def wait_for_failure(argo, words):
    def fails():
        events, error = argo.collect_until_failure()
        assert words in error
        return events

    return eventually(fails)


def assert_endings(path, expected):
    def agrees():
        ended = [it for it in read_json_lines(path) if it["type"] == "job_ended"]
        assert [(it["job_id"], it["attempt"], it["outcome"]) for it in ended] == expected

    eventually(agrees)


def test_watching_through_deletions_refusals_expiry_and_silence(start_kube, open_argo):
    # With no cache in between, compacting etcd expires a watch's place at once.
    kube = start_kube("--watch-cache=false", "--etcd-compaction-interval=1s")
    for name in "abc":
        submit(kube, name)
    argo = open_argo(kube.kubeconfig("monitor", "monitor"), page_size=2, timeout=Duration(2))
    wait_for_states(argo, dict.fromkeys("abc", "running"))

    finish(kube, "a", "Failed")
    for name in "ab":
        kube.call("DELETE", f"{ML}/{name}")
    gone = {"a": "failed", "b": "cancelled"}
    wait_for_states(argo, gone | {"c": "running"})

    kube.call("DELETE", f"{BINDINGS}/b")
    assert Queue not in wait_for_failure(argo, "allows list and watch on workflows in `ml`")
    kube.call("DELETE", f"{ML}/c")
    version = kube.call("GET", ML)["metadata"]["resourceVersion"]
    submit(kube, "d")
    watch = f"{ML}?watch=true&timeoutSeconds=1&resourceVersion={version}"
    eventually(lambda: has_expired(kube, watch))
    bind(kube)
    wait_for_states(argo, gone | {"d": "running"})  # only a new list could miss how `c` went

    kube.signal(signal.SIGSTOP)
    assert Queue not in wait_for_failure(argo, "workflows timed out")  # pods may be first
    kube.signal(signal.SIGCONT)
    finish(kube, "d", "Succeeded")
    wait_for_states(argo, gone | {"d": "completed"})


def has_expired(kube, watch):
    kube.call("PATCH", f"{ML}/d", {"spec": {"tick": time.time()}})
    try:
        return kube.call("GET", watch)["object"].get("code") == 410
    except ValueError:  # several events
        return False


def test_every_kind_of_credentials_and_refusal(start_kube, open_argo, monkeypatch):
    kube = start_kube(argo=False)
    folder, token = kube.folder, kube.tokens["monitor"]
    wait_for_failure(open_argo(kube.kubeconfig("early", "admin")), "Is Argo Workflows installed")
    kube.install_argo()
    submit(kube, "w")

    issued = kube.authority.issue_cert("monitor.test", common_name="monitor")
    certificate, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
    for name, content in {"c.pem": certificate, "k.pem": key, "token": token.encode()}.items():
        (folder / name).write_bytes(content)
    (folder / "ca.crt").write_bytes(kube.ca_file.read_bytes())

    def inline(pem):
        return base64.b64encode(pem).decode()

    def plugin(**given):
        script = "import os; print(os.environ['ANSWER'])"
        variables = [{"name": "ANSWER", "value": json.dumps({"status": given})}]
        command = {"command": sys.executable, "args": ["-c", script], "env": variables}
        return {"exec": {"apiVersion": "client.authentication.k8s.io/v1"} | command}

    users = [
        {"tokenFile": "token"},
        {"client-certificate": "c.pem", "client-key": "k.pem"},
        {"client-certificate-data": inline(certificate), "client-key-data": inline(key)},
        plugin(token=token),
        plugin(clientCertificateData=certificate.decode(), clientKeyData=key.decode()),
    ]
    for user in users:
        wait_for_states(open_argo(kube.kubeconfig("user", user)), {"w": "running"})
    cluster = {
        "certificate-authority": "",
        "certificate-authority-data": inline(kube.ca_file.read_bytes()),
        "tls-server-name": "kubernetes.test",
    }
    nobody = kube.kubeconfig("nobody", "nobody", **cluster)
    wait_for_states(open_argo(nobody, token=Secret(token)), {"w": "running"})

    wait_for_failure(open_argo(nobody), "403")
    wait_for_failure(open_argo(nobody, token=Secret("wrong")), "wrong or expired")
    wait_for_failure(open_argo(nobody, token=Secret(token), namespaces=()), "in every namespace")
    misnamed = kube.kubeconfig("misnamed", "monitor", **{"tls-server-name": "other.test"})
    wait_for_failure(open_argo(misnamed), "certificate verify failed")
    wait_for_states(open_argo(kube.kubeconfig("admin", "admin"), namespaces=()), {"w": "running"})

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", folder)
    (folder / "token").write_text("rotated-away")
    in_cluster = open_argo(None)
    wait_for_failure(in_cluster, "401")
    (folder / "token").write_text(token)
    wait_for_states(in_cluster, {"w": "running"})

    role = "/apis/rbac.authorization.k8s.io/v1/namespaces/ml/roles/jobbus"
    kube.call("PATCH", role, {"rules": kube.call("GET", role)["rules"][1:2]})  # workflows
    monitor = kube.kubeconfig("monitor", "monitor")
    assert len(wait_for_failure(open_argo(monitor), "`pods: false`")[Queue].jobs) == 1
    wait_for_states(open_argo(monitor, pods=False), {"w": "running"})


def test_pods_their_annotations_and_their_logs(start_kube, open_argo, http_stub):
    kube = start_kube()
    log = [b"2026-01-01T00:00:25.100000000Z #argo progress=25/100\n"]
    kubelet = kube.add_node("n1", http_stub, lambda request: request.reply(b"".join(log)))
    submit(kube, "w", steps=[step("w", node_id="w")], progress="0/1")
    main = container(requests={"cpu": "1500m"}, limits={"memory": "2Gi", "nvidia.com/gpu": "2"})
    path, uid = run_pod(kube, pod("w", containers=[container("wait", {"cpu": "100m"}), main]))
    kube.call("PATCH", path, {"metadata": {"annotations": {f"{ARGO}progress": "30/80"}}})

    argo = open_argo(kube.kubeconfig("monitor", "monitor"))
    events = argo.collect()
    (job,) = events[Queue].jobs
    assert (job.cpus, job.memory_bytes, job.gpus) == (1.6, 2 << 30, 2)
    assert [(it.node, it.keys) for it in job.placements] == [("n1", (uid,))]
    meters = [(it.name, it.source, it.done, it.total) for it in events[Progress].jobs[0].meters]
    assert meters == [("steps", "steps", 0, 1), ("step/w", "report", 30, 80)]

    offered = []
    argo.context.offer_logs = offered.append
    argo.plugin.close()
    argo.plugin.open()
    argo.collect()
    (reader,) = offered
    (stream,) = reader.streams(job)
    assert stream.whole
    first = reader.read(job, stream, None, 1000, Deadline(10))
    assert first.data == b"#argo progress=25/100\n"
    log.append(b"2026-01-01T00:00:25.200000000Z #argo progress=26/100\n")
    second = reader.read(job, stream, first.cursor, 1000, Deadline(10))
    assert (second.data, second.continues) == (b"#argo progress=26/100\n", True)
    assert kubelet.requests[-1].route == "/containerLogs/ml/w/main"
    assert kubelet.requests[-1].query["sinceTime"] == "2026-01-01T00:00:25Z"

    kube.call("PATCH", f"{path}/status", {"status": {"phase": "Succeeded"}})
    eventually(lambda: argo.collect()[Queue].jobs[0].placements == ())
    kube.call("DELETE", f"{path}?gracePeriodSeconds=0")
    with pytest.raises(LogUnreadableError) as raised:
        reader.read(job, stream, None, 1000, Deadline(10))
    assert raised.value.problem == "not_found"


def test_a_marker_in_the_only_pod_is_the_whole_jobs(start_kube, start_daemon, http_stub):
    kube = start_kube()
    marker = f"{stamp(time.time())} #argo progress=25/100\n".encode()
    kube.add_node("n1", http_stub, lambda request: request.reply(marker))
    submit(kube, "one", steps=[step("one", node_id="one")], progress="0/1")
    submit(kube, "two", steps=[step("two", node_id="two", type="DAG"), step("a")], progress="1/2")
    run_pod(kube, pod("one", of="one"))
    run_pod(kube, pod("two-a", of="two", node_id="w-a"))
    config = CONFIG.format(name="n1", path=kube.kubeconfig("monitor", "monitor"))
    daemon = start_daemon(config.replace("collectors:", "collectors:\n  logs: {interval: 300ms}"))

    def both_read(page):
        done = page.select("jobbus_job_meter_done")
        return {it.labels["job_id"] for it in done if it.value == 25} == {"ml/one", "ml/two"}

    page = daemon.wait_for(both_read)
    assert page.by("job_id", "jobbus_job_progress_ratio") == {"ml/one": 0.25, "ml/two": 0.5}


def test_two_daemons_take_turns_and_count_each_ending_once(start_kube, start_daemon, tmp_path):
    kube = start_kube()
    path = kube.kubeconfig("monitor", "monitor")

    def start(name):
        config = CONFIG.format(name=name, path=path)
        daemon = start_daemon(config, name)
        daemon.wait_for(lambda page: page.value("jobbus_collector_up") == 1)
        return daemon

    def running(count):
        return lambda page: page.value("jobbus_jobs", state="running") == count

    first = start("first")
    second = start("second")
    submit(kube, "w", progress="1/4")
    first.wait_for(lambda page: page.value("jobbus_job_progress_ratio", job_id="ml/w") == 0.25)
    assert not second.scrape().select("jobbus_jobs")

    finish(kube, "w", "Failed")
    advance(kube, "w", "Running", started=time.time() + 1)
    finish(kube, "w", "Succeeded")
    kube.call("DELETE", f"{ML}/w")
    submit(kube, "x")
    counted = [("ml/w", 0, "failed"), ("ml/w", 1, "completed")]
    assert_endings(tmp_path / "first.jsonl", counted)

    first.process.send_signal(signal.SIGSTOP)
    second.wait_for(running(1))
    finish(kube, "x", "Succeeded")
    assert_endings(tmp_path / "second.jsonl", [("ml/x", 0, "completed")])
    first.process.send_signal(signal.SIGCONT)
    first.wait_for(lambda page: not page.select("jobbus_jobs"))

    lease = "/apis/coordination.k8s.io/v1/namespaces/ml/leases/jobbus"
    holder = kube.call("GET", lease)["spec"]["holderIdentity"]
    said = run_jobbus("check", "-c", "first.yaml", "--connect", cwd=tmp_path).stdout
    assert f"{holder} holds the Lease" in said
    assert "1 job: 1 ended" in said
    assert kube.call("GET", lease)["spec"]["holderIdentity"] == holder
    assert second.stop() == 0
    assert not kube.call("GET", lease)["spec"].get("holderIdentity", "").startswith("second")
    first.wait_for(running(0))
    assert first.stop() == 0
    assert_endings(tmp_path / "first.jsonl", counted)
