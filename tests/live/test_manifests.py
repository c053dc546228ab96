"""The shipped manifests, in a real Kubernetes API. The tests play the kubelet."""

import base64
import re
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.live.kube import BIN, PODS, URL, WORKFLOWS, Kube
from tests.live.sandbox import Sandbox
from tests.support.daemon import fetch
from tests.support.waiting import eventually
from tests.support.workflows import pod, step, workflow

CHECKOUT = Path(__file__).parents[2]
MANUAL = (CHECKOUT / "docs" / "operations.md").read_text()
INSTALL = re.search(r"## Kubernetes.*?```sh\n(.*?)```", MANUAL, re.DOTALL)[1]
HUB = "/apis/apps/v1/namespaces/jobbus/deployments/jobbus-hub"
AGENT = "/apis/apps/v1/namespaces/jobbus/daemonsets/jobbus-agent"
OURS = "/api/v1/namespaces/jobbus"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@pytest.fixture
def kube(tmp_path, cleanup):
    """It has had the manual's commands."""
    kube = cleanup.enter_context(closing(Kube(tmp_path / "kube"))).start()
    (tmp_path / "configs").symlink_to(CHECKOUT / "configs")
    environment = {
        "PATH": f"{BIN}:{Path(sys.executable).parent}",
        "HOME": str(tmp_path),
        "KUBECONFIG": str(kube.kubeconfig("admin", "admin")),
    }
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    result = subprocess.run(["/bin/sh", "-ec", INSTALL], timeout=90, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return kube


def secret(kube, name):
    stored = kube.call("GET", f"{OURS}/secrets/{name}")["data"]
    return {key: base64.b64decode(value).decode() for key, value in stored.items()}


def files_of(kube, spec):
    """By their paths in the container. None is a volume's folder."""
    files = {}
    volumes = {it["name"]: it for it in spec["volumes"]}
    for mount in spec["containers"][0]["volumeMounts"]:
        volume, content = volumes[mount["name"]], {}
        if source := volume.get("configMap"):
            content = kube.call("GET", f"{OURS}/configmaps/{source['name']}")["data"]
        elif source := volume.get("secret"):
            content = secret(kube, source["secretName"])
        elif source := volume.get("persistentVolumeClaim"):
            kube.call("GET", f"{OURS}/persistentvolumeclaims/{source['claimName']}")
        files[mount["mountPath"]] = None
        files |= {f"{mount['mountPath']}/{name}": text for name, text in content.items()}
    if spec.get("automountServiceAccountToken", True):
        token = kube.account_token("jobbus", spec["serviceAccountName"])
        files |= {ACCOUNT: None, f"{ACCOUNT}/token": token}
        files[f"{ACCOUNT}/ca.crt"] = kube.ca_file.read_text()
    return files


def variables_of(kube, spec):
    yield from ("KUBERNETES_SERVICE_HOST=127.0.0.1", f"KUBERNETES_SERVICE_PORT={URL[-4:]}")
    for variable in spec["containers"][0].get("env", ()):
        match variable:
            case {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}:
                value = "n1"
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                value = secret(kube, name)[key]
            case _:
                value = variable["value"]
        yield f"{variable['name']}={value}"


@pytest.fixture
def start_pod(kube, tmp_path, cleanup):
    """Run a workload's command as a user who can write in its writable volumes alone."""

    def start(path):
        workload = kube.call("GET", path)
        spec = workload["spec"]["template"]["spec"]
        (container,) = spec["containers"]
        (folder := tmp_path / workload["metadata"]["name"]).mkdir()
        box = cleanup.enter_context(closing(Sandbox("trixie", folder)))
        box.run("chmod", "go-w", "/tmp", "/var/tmp", "/lab")
        for inside, text in files_of(kube, spec).items():
            if text is None:
                box.run("mount", "--mkdir", "-t", "tmpfs", "-o", "mode=755", "tmpfs", inside)
            else:
                box.run("tee", inside, stdin=text.encode())
        for mount in container["volumeMounts"]:
            if not mount.get("readOnly"):
                box.run("chown", "monitor", mount["mountPath"])
        services = [it["metadata"]["name"] for it in kube.call("GET", f"{OURS}/services")["items"]]
        box.path("/etc/hosts").write_text(f"127.0.0.1 localhost {' '.join(services)}\n")
        command, (_, *options) = ["env", *variables_of(kube, spec), "jobbus"], container["args"]
        box.run(*command, "check", *options, user="monitor")
        return box, box.start(*command, *container["args"], user="monitor")

    return start


def test_the_pods_join_a_workflow_with_what_its_pod_uses(kube, start_pod):
    steps = [step("w", node_id="w")]
    kube.call("POST", WORKFLOWS.format("ml"), workflow("w", steps=steps, started=time.time()))
    uid = kube.call("POST", PODS.format("ml"), pod("w"))["metadata"]["uid"]
    kube.call("PATCH", f"{PODS.format('ml')}/w/status", {"status": {"phase": "Running"}})
    node, _ = start_pod(AGENT)
    cgroup = node.path(f"/host/cgroup/kubepods/pod{uid}")
    cgroup.mkdir(parents=True)
    (cgroup.parents[1] / "cgroup.controllers").write_text("cpu memory\n")
    (cgroup / "cgroup.events").write_text("populated 1\n")
    (cgroup / "cpu.stat").write_text("usage_usec 7000000\n")
    _, hub = start_pod(HUB)

    page = hub.wait_for(lambda it: it.by("job_id", "jobbus_job_cpu_seconds_total") == {"ml/w": 7})
    assert page.by("node", "jobbus_agent_up") == {"n1": 1}
    collectors = {"amdgpu", "argo", "cgroup", "host", "kubernetes_jobs", "nvml"}
    hub.wait_for(lambda it: it.by("collector", "jobbus_collector_up").keys() == collectors)

    template = kube.call("GET", HUB)["spec"]["template"]
    (container,) = template["spec"]["containers"]
    ports = {it["name"]: it["containerPort"] for it in container["ports"]}
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        get = container[probe]["httpGet"]
        url = f"http://127.0.0.2:{ports[get['port']]}{get['path']}"  # not the usual loopback
        eventually(lambda: fetch(url)[0] == 200)  # noqa: B023 - called at once
    for service in kube.call("GET", f"{OURS}/services")["items"]:
        assert service["spec"]["selector"].items() <= template["metadata"]["labels"].items()
        assert all(ports[it["targetPort"]] == it["port"] for it in service["spec"]["ports"])


def rights(kube, account, namespace):
    review = kube.call(
        "POST",
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        {"spec": {"namespace": namespace}},
        token=kube.account_token(*account.split("/")),
    )["status"]
    assert not review["incomplete"]
    return {
        (verb, target)
        for rule in review["resourceRules"] + review["nonResourceRules"]
        for verb in rule["verbs"]
        for target in rule.get("resources") or rule["nonResourceURLs"]
    }


def test_the_pods_may_do_no_more_than_they_need(kube):
    kube.call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "any"}})
    needed = {
        (verb, kind)
        for verb in ("list", "watch")
        for kind in ("jobs", "nodes", "workflows", "pods")
    }
    for namespace in ("ml", "jobbus", "kube-system"):
        anyones = rights(kube, "default/any", namespace)
        assert rights(kube, "jobbus/jobbus", namespace) - anyones == needed
    token = kube.account_token("jobbus", "jobbus")
    for method, path in [
        ("GET", f"{OURS}/secrets/jobbus-hub"),
        ("GET", f"{PODS.format('ml')}/w/log"),
        ("DELETE", f"{WORKFLOWS.format('ml')}/w"),
    ]:
        with pytest.raises(AssertionError, match="Forbidden"):
            kube.call(method, path, token=token)

    hub, agent = (kube.call("GET", it)["spec"]["template"]["spec"] for it in (HUB, AGENT))
    assert not any(path.startswith(ACCOUNT) for path in files_of(kube, agent))
    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.call("POST", "/api/v1/namespaces", {"metadata": {"name": "strict", "labels": strict}})

    def admit(spec, namespace):
        described = {"metadata": {"name": "p"}, "spec": spec}
        kube.call("POST", f"{PODS.format(namespace)}?dryRun=All", described)

    admit(hub, "strict")
    admit(agent, "jobbus")
    volumes = [{"name": it["name"], "emptyDir": {}} for it in agent["volumes"]]
    admit(agent | {"hostPID": False, "volumes": volumes}, "strict")  # its only two privileges
    with pytest.raises(AssertionError, match="403"):
        admit(agent, "strict")
